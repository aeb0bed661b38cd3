resources:
  - "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
    name: roots
    validation_context:
      trusted_ca: {filename: tls/ca.crt}
      watched_directory: {path: tls}
