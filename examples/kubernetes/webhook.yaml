# A fail-closed admission webhook for the ConfigMaps of namespace demo-guarded. Its two nginx pods
# serve Secret hook-tls, reload when the files change, and close each connection after one call.
# The caBundle is left out, since certwheel writes it.
apiVersion: v1
kind: Namespace
metadata: {name: demo}
---
apiVersion: v1
kind: Namespace
metadata: {name: demo-guarded}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hook, namespace: demo}
data:
  nginx.conf: |
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
      server {
        listen 8443 ssl;
        ssl_certificate /tls/tls.crt;
        ssl_certificate_key /tls/tls.key;
        # Only inside a location does nginx announce that it will close the connection.
        location / {
          keepalive_timeout 0;
          default_type application/json;
          return 200 '{"apiVersion":"admission.k8s.io/v1beta1","kind":"AdmissionReview","response":{"allowed":true}}';
        }
      }
    }
  start.sh: |
    seen=$(readlink /tls/..data)
    nginx -e stderr -c /conf/nginx.conf -g 'daemon off;' &
    server=$!
    trap 'kill -QUIT $server; wait; exit' TERM
    while sleep 0.2; do
      now=$(readlink /tls/..data)
      [ "$now" = "$seen" ] || { seen=$now; kill -HUP $server; }
    done
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook, namespace: demo}
spec:
  replicas: 2
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      containers:
        - name: nginx
          image: nginx:stable
          command: [sh, /conf/start.sh]
          securityContext: {runAsUser: 65534}
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts: [{name: conf, mountPath: /conf}, {name: tls, mountPath: /tls}]
      volumes:
        - {name: conf, configMap: {name: hook}}
        - {name: tls, secret: {secretName: hook-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: hook, namespace: demo}
spec:
  selector: {app: hook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: demo}
webhooks:
  - name: hook.example.test
    admissionReviewVersions: [v1beta1]
    sideEffects: None
    failurePolicy: Fail
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo-guarded}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    clientConfig: {service: {name: hook, namespace: demo}}
