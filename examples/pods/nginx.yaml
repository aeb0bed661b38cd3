# A stock nginx with a certificate that rotates. Its namespace needs the label
# certwheel.dev/inject=enabled.
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx, namespace: demo}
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
        return 200 "ok\n";
      }
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: nginx
  namespace: demo
  annotations:
    certwheel.dev/names: web.demo.svc
    certwheel.dev/preflight: nginx -t -q -e stderr -c /conf/nginx.conf
    certwheel.dev/reload-process: nginx
    certwheel.dev/verify-port: "8443"
spec:
  containers:
    - name: app
      image: nginx:stable
      command: [nginx, -e, stderr, -c, /conf/nginx.conf]
      volumeMounts: [{name: conf, mountPath: /conf}]
  volumes: [{name: conf, configMap: {name: nginx}}]
