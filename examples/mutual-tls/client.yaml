# The client's side:
#   curl --cacert client-tls/ca.crt --cert client-tls/tls-combined.pem https://localhost:8443
version: 1
certificates:
  client:
    subject: CN=client
    usages: [client]
    source: {ca: {settle: 2s, bridge: true}}
    store: [{files: {dir: client-tls, formats: {combined: {}}}}]
    # This client reads its files for each connection, so to be stored is to be in use.
    minProof: assumed
