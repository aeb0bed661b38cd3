# Envoy watches the folder, and reads its leaf and its roots again at each swap. It needs no reload.
version: 1
certificates:
  proxy:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls}}]
    verify: [{address: "127.0.0.1:8443"}]
