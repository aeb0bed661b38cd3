# A certificate from Let's Encrypt for the nginx.conf beside this file. Put in your own name.
version: 1
certificates:
  web:
    names: [example.test]
    source:
      acme:
        directory: letsencrypt
        agreeToTerms: true
        solver: {http: {webroot: www}}
    store: [{files: {dir: tls}}]
    reload: [{signal: {pidFile: nginx.pid}}]
    verify: [{address: "127.0.0.1:443"}]
