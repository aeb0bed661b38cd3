# Signs approved CertificateSigningRequests with `signerName: certwheel.dev/webhooks`. Programs that
# ask for their own certificate often want a Service's short names too, so those are allowed.
apiVersion: certwheel.dev/v1alpha1
kind: Authority
metadata: {name: webhooks}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo}}
  allowedNames: ["*", "*.{namespace}", "*.{namespace}.svc", "*.{namespace}.svc.{clusterDomain}"]
  configMap: {name: webhooks-ca, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo}}}
