# An application that a script from a ConfigMap reloads. It uses the ConfigMap of nginx.yaml.
apiVersion: v1
kind: ConfigMap
metadata: {name: hooks, namespace: demo}
data:
  post-renew: |
    #!/bin/sh
    kill -HUP "$(cat /tmp/nginx.pid)"
---
apiVersion: v1
kind: Pod
metadata:
  name: script
  namespace: demo
  annotations:
    certwheel.dev/names: web.demo.svc
    certwheel.dev/preflight: nginx -t -q -e stderr -c /conf/nginx.conf
    certwheel.dev/hooks-configmap: hooks
    certwheel.dev/verify-port: "8443"
spec:
  containers:
    - name: app
      image: lab.local/tools:1
      command: [nginx, -e, stderr, -c, /conf/nginx.conf]
      # The script sees the application's volumes, but not its other files.
      volumeMounts: [{name: conf, mountPath: /conf}, {name: tmp, mountPath: /tmp}]
  volumes: [{name: conf, configMap: {name: nginx}}, {name: tmp, emptyDir: {}}]
