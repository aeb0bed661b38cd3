# Injected pods in mutual TLS. A plain request for /ADDRESS on port 8080 makes the pod shake hands
# with the peer at that address. Each side has read its files at its last reload, and no later.
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx, namespace: peers}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
      server {
        listen 8443 ssl;
        ssl_certificate /var/run/certwheel/tls.crt;
        ssl_certificate_key /var/run/certwheel/tls.key;
        ssl_client_certificate /var/run/certwheel/ca.crt;
        ssl_verify_client on;
        return 200 $ssl_client_serial;
      }
      server {
        listen 8080;
        add_header Log-Id $connection always;
        location ~ ^/(.+) {
          proxy_pass https://$1:8443;
          proxy_connect_timeout 10s;
          proxy_ssl_certificate /var/run/certwheel/tls.crt;
          proxy_ssl_certificate_key /var/run/certwheel/tls.key;
          proxy_ssl_trusted_certificate /var/run/certwheel/ca.crt;
          proxy_ssl_verify on;
          proxy_ssl_name peer.peers.svc;
          proxy_ssl_session_reuse off;
        }
      }
    }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: peer, namespace: peers}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: peer}}
  template:
    metadata:
      labels: {app: peer}
      annotations:
        certwheel.dev/names: peer.peers.svc
        certwheel.dev/reload-process: nginx
        certwheel.dev/verify-port: "8443"
    spec:
      containers:
        - name: app
          image: lab.local/tools:1
          command: [nginx, -e, stderr, -c, /conf/nginx.conf]
          volumeMounts: [{name: conf, mountPath: /conf}]
      volumes: [{name: conf, configMap: {name: nginx}}]
