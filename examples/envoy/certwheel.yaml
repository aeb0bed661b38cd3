# Envoy watches the folder, and reads its leaf and its roots again at each swap. It needs no reload.
version: 1
certificates:
  proxy:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls}}]
    # It reads neither the SDS files nor the certificate.
    preflight: [{exec: {command: envoy --mode validate -c envoy.yaml -l error}}]
    verify: [{address: "127.0.0.1:8443"}]
