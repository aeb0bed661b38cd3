version: 1
certificates:
  web:
    names: [web.demo.svc]
    lifetime: 60d
    renewBefore: 30d
    source: {certManager: {issuerRef: {kind: Issuer, name: my-issuer}}}
    store: [{secret: {name: web-tls}}]
