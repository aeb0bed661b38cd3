image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: certwheel
  # The default is the chart's appVersion.
  tag: ""
  # sha256:... It pins the image, and the tag is then only a label.
  digest: ""
  pullPolicy: IfNotPresent
# For the controller. Injected pods get pods.imagePullSecrets.
imagePullSecrets: []

# One leads, and the others stand by.
replicaCount: 2
# How long a silent leader is waited for.
leaseDuration: 15s
clusterDomain: cluster.local
# text or json
logFormat: text

# The Authority `default`. It and its CA stay when the chart is uninstalled.
defaultAuthority:
  create: true
  # Without a source, it is the built-in CA.
  spec: {}

# docs/reference/cert-manager.md says which mode to choose.
certManager:
  # follow: cert-manager issues, and certwheel delivers and proves.
  # replace: certwheel fulfils its Certificates, and there is no cert-manager.
  mode: "off"
  # How long a stage waits in a rotation of an Issuer's CA.
  settle: 2m

# Certificates for the Ingresses and Gateways that are annotated certwheel.dev/authority.
ingress:
  enabled: false
  # Where their certificates are proved. The first that fits counts, and one with no class fits all.
  #   - {class: traefik, service: traefik/traefik}
  #   - {gateway: shop/web, service: shop/web-istio, port: 443, proxyProtocol: false}
  controllers: []

# Also honour cert-manager.io/inject-ca-from. Leave this off where cert-manager's injector runs:
# the two would fight.
certManagerAnnotation: false

# Certificates for annotated pods, in namespaces labelled certwheel.dev/inject=enabled.
pods:
  enabled: true
  # Also honour autocert's namespace label and annotations.
  autocert: false
  # Added to injected pods. Each must be in the pod's own namespace.
  #   - {name: registry}
  imagePullSecrets: []
  # For the MutatingWebhookConfiguration.
  webhookAnnotations: {}
  sidecarResources:
    requests: {cpu: 5m, memory: 10Mi}
  # A Secret in this namespace, such as cert-manager's, with a certificate for
  # certwheel.NAMESPACE.svc. Without one, the controller has a CA of its own for that.
  servingSecret: ""
  # How long a new root of that certificate spreads before it is used.
  servingSettle: 2m

# Machines outside the cluster join the controller, and share an Authority with its pods.
hosts:
  enabled: false
  # HOST:PORT, at which they reach the Service certwheel-hub. It goes into each join string.
  advertise: ""
  # On port 7443. TLS must pass through to the controller.
  service:
    type: ClusterIP
    # For the type NodePort. 0 lets the cluster choose.
    nodePort: 0
    annotations: {}

# Lets the cluster's admin and edit roles write RotatingCertificates, and view read them.
aggregateRoles: true
# Lets every authenticated user read the controller's Lease, by which `certwheel status` tells
# whether it is alive.
publicLease: true

podDisruptionBudget:
  enabled: true
# Both need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
alertRules:
  enabled: false
  labels: {}
  # Each alert links to its entry on this page. Give the URL of your copy.
  runbookBase: docs/reference/alerts.md
# A ConfigMap with the label grafana_dashboard: "1", for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {}

# Where notifications are sent. A Secret is in this namespace, and its key defaults to url.
#   - http: {url: "https://hooks.example.com/certwheel", timeout: 10s}
#   - http: {urlSecret: {name: chat-webhook, key: url}}
notify: []

# Where the API server cannot reach pods, as on EKS with an overlay network.
hostNetwork: false
# The controller's own. A private GKE cluster's API server reaches only https: 10250.
ports: {https: 8443, metrics: 9090, acme: 8089, hub: 7443}
# The controller's variables, such as HTTPS_PROXY and NO_PROXY.
env: []

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
