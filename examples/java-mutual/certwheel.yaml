# A JVM reads its key store and its trust store once, so let certwheel restart it:
#   javac Server.java && certwheel run --config certwheel.yaml -- java @stores.args Server 8443
version: 1
certificates:
  app:
    names: [localhost, 127.0.0.1]
    lifetime: 30d
    store: [{files: {dir: tls, formats: {pkcs12: {}}}}]
    verify: [{address: "127.0.0.1:8443"}]
