resources:
  - "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
    name: leaf
    tls_certificate:
      certificate_chain: {filename: tls/tls.crt}
      private_key: {filename: tls/tls.key}
      # Envoy acts on a rename in this folder, and each swap is one: that of the link ..data.
      watched_directory: {path: tls}
