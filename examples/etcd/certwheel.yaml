# The certificate updater of Cloudogu's k8s-service-discovery: from the etcd registry to a Secret.
version: 1
certificates:
  ecosystem:
    source:
      etcd:
        endpoints: ["http://etcd.ecosystem.svc.cluster.local:4001"]
        api: v2
        cert: /config/_global/certificate/server.crt
        key: /config/_global/certificate/server.key
    store:
      - secret:
          name: ecosystem-certificate
          labels: {app: ces, app.kubernetes.io/name: k8s-service-discovery}
          # That chart's role shows no pods.
          touchPods: false
    # A replaced self-signed root leaves ca.crt at once.
    minProof: assumed
    events:
      object: {kind: Deployment, name: k8s-service-discovery-controller-manager}
      component: k8s-service-discovery-controller-manager
      reason: Certificate
      messages: {bootstrap: SSL secret created., rotated: SSL secret changed.}
