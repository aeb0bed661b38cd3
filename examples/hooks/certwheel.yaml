# Runs the scripts in hooks/ around each issuance.
version: 1
certificates:
  app:
    names: [localhost]
    store: [{files: {dir: tls}}]
    hooks: hooks
