version: 1
certificates:
  web:
    names: [web.example.test]
    lifetime: 12h
    source:
      vault:
        url: https://vault.example.test:8200
        ca: vault-ca.pem
        role: web
        login: {tokenFile: token}
    store: [{files: {dir: tls}}]
