# A client certificate from the cluster's own signer. certwheel approves its own request.
version: 1
certificates:
  robot:
    subject: CN=robot
    usages: [client]
    lifetime: 1h
    source: {csr: {signerName: kubernetes.io/kube-apiserver-client, approve: true}}
    store: [{secret: {name: robot-tls}}]
