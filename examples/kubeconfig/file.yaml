# Renews the client certificate of one context, with the subject that it has now.
version: 1
certificates:
  robot:
    source: {csr: {}}
    store: [{kubeconfig: {path: robot.kubeconfig, context: robot}}]
