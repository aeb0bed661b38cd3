# Keeps the certificate and the caBundle of the webhook in webhook.yaml.
version: 1
certificates:
  hook:
    names: [hook.demo.svc]
    source: {ca: {secret: {namespace: demo, name: hook-ca}, settle: 2m, bridge: true}}
    trust: [{caBundle: {kind: ValidatingWebhookConfiguration, name: demo}}]
    store: [{secret: {namespace: demo, name: hook-tls}}]
    verify: [{service: {namespace: demo, name: hook, port: 443}}]
