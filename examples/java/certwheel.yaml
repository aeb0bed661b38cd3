# A JVM reads its stores once, so let certwheel restart it:
#   certwheel run --config certwheel.yaml -- java -Djavax.net.ssl.keyStore=tls/keystore.p12 \
#     -Djavax.net.ssl.keyStorePassword=changeit Server.java 8443
version: 1
certificates:
  app:
    names: [localhost, 127.0.0.1]
    lifetime: 30d
    store: [{files: {dir: tls, formats: {pkcs12: {}}}}]
    verify: [{address: "127.0.0.1:8443"}]
