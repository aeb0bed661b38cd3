# The certificate of the webhook in ../kubernetes/webhook.yaml. That one's configuration asks for
# its caBundle with the annotation `certwheel.dev/inject-ca-from: demo/hook`.
apiVersion: certwheel.dev/v1alpha1
kind: RotatingCertificate
metadata: {name: hook, namespace: demo}
spec:
  secretName: hook-tls
  names: [hook.demo.svc]
  source: {authority: {name: default}}
  verify: [{service: {name: hook, port: 443}}]
