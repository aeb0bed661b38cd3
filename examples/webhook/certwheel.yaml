# Someone else, such as cert-manager, renews Secret hook-tls. certwheel never writes it: it keeps
# the caBundle right, has the kubelet deliver at once, and checks what each pod serves.
version: 1
certificates:
  hook:
    source: {secret: {namespace: demo, name: hook-tls}}
    trust: [{caBundle: {kind: ValidatingWebhookConfiguration, name: demo}}]
    verify: [{service: {namespace: demo, name: hook}}]
