# gardenlet's kubeconfig. The Secrets are in this cluster, and the request goes to the garden.
version: 1
certificates:
  gardenlet:
    subject: CN=gardener.cloud:system:seed:my-seed,O=gardener.cloud:system:seeds
    lifetime: 24h
    renewAt: 70%-90%
    source:
      csr:
        profile: gardener
        bootstrap: {secret: {name: gardenlet-kubeconfig-bootstrap}}
    store: [{kubeconfig: {secret: {name: gardenlet-kubeconfig}}}]
    reload: [{restart: {kind: Deployment, name: gardenlet, interval: 1m}}]
    events:
      cluster: remote
      object: {kind: Seed, name: my-seed}
