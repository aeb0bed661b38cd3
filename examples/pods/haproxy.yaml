# HAProxy in master-worker mode, reloaded by USR2 through a pid file that is in no volume.
apiVersion: v1
kind: ConfigMap
metadata: {name: haproxy, namespace: demo}
data:
  haproxy.cfg: |
    global
      maxconn 100
      nbthread 1
    defaults
      mode http
      timeout client 1m
      timeout connect 5s
      timeout server 1m
    frontend web
      bind :8443 ssl crt /var/run/certwheel/tls-combined.pem
      http-request return status 200
---
apiVersion: v1
kind: Pod
metadata:
  name: haproxy
  namespace: demo
  annotations:
    certwheel.dev/names: web.demo.svc
    certwheel.dev/formats: combined
    certwheel.dev/preflight: haproxy -c -f /conf/haproxy.cfg
    certwheel.dev/reload-pid-file: /tmp/haproxy.pid
    certwheel.dev/reload-signal: USR2
    certwheel.dev/verify-port: "8443"
spec:
  containers:
    - name: app
      image: lab.local/tools:1
      command: [haproxy, -W, -p, /tmp/haproxy.pid, -f, /conf/haproxy.cfg]
      volumeMounts: [{name: conf, mountPath: /conf}]
  volumes: [{name: conf, configMap: {name: haproxy}}]
