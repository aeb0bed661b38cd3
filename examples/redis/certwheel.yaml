# Setting one TLS file, even to the path that it has, makes Redis read its leaf and its roots again.
version: 1
certificates:
  cache:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls}}]
    # Without -e, redis-cli exits 0 when Redis answers with an error.
    reload: [{exec: {command: redis-cli -e -s redis.sock config set tls-cert-file tls/tls.crt}}]
    verify: [{address: "127.0.0.1:8443"}]
