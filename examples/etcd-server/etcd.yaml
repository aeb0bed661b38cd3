# One member, which demands a certificate of its clients.
name: only
data-dir: data
listen-client-urls: https://127.0.0.1:8443
advertise-client-urls: https://127.0.0.1:8443
listen-peer-urls: http://127.0.0.1:8444
initial-advertise-peer-urls: http://127.0.0.1:8444
initial-cluster: only=http://127.0.0.1:8444
client-transport-security:
  cert-file: tls/tls.crt
  key-file: tls/tls.key
  trusted-ca-file: tls/ca.crt
  client-cert-auth: true
