# The member db1 of three. It demands a certificate of its clients and of its peers.
name: db1
data-dir: data
listen-client-urls: https://10.0.0.11:2379
advertise-client-urls: https://10.0.0.11:2379
listen-peer-urls: https://10.0.0.11:2380
initial-advertise-peer-urls: https://10.0.0.11:2380
initial-cluster: db1=https://10.0.0.11:2380,db2=https://10.0.0.12:2380,db3=https://10.0.0.13:2380
client-transport-security: &tls
  cert-file: tls/tls.crt
  key-file: tls/tls.key
  trusted-ca-file: tls/ca.crt
  client-cert-auth: true
peer-transport-security: *tls
