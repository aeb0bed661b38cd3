# nginx as a fail-closed admission and conversion webhook, with Secret hook-tls. It reloads when the
# files change, and closes each connection after one call. The test fills in the words in capitals.
apiVersion: v1
kind: Namespace
metadata: {name: demo-guarded}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hook}
data:
  nginx.conf: |
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
      server {
        listen PORT ssl;
        ssl_certificate /tls/tls.crt;
        ssl_certificate_key /tls/tls.key;
        location / {
          keepalive_timeout 0;
          default_type application/json;
          return 200 '{"apiVersion":"admission.k8s.io/v1beta1","kind":"AdmissionReview","response":{"allowed":true}}';
        }
        location /convert {
          keepalive_timeout 0;
          proxy_pass http://127.0.0.1:8080/cgi-bin/convert;
        }
      }
    }
  convert: |
    #!/bin/sh
    review=$(head -c "$CONTENT_LENGTH")
    version=${review#*'"desiredAPIVersion":"'}
    printf 'Content-Type: application/json\r\n\r\n'
    echo "$review" | sed -e 's|,"response":.*|}|' -e "s|demo.test/v[12]|${version%%'"'*}|g" -e 's|"request"|"response"|' \
      -e 's|"desiredAPIVersion":"[^"]*","objects"|"result":{"status":"Success"},"convertedObjects"|'
  start.sh: |
    mkdir -p /tmp/www/cgi-bin && cp /conf/convert /tmp/www/cgi-bin/ && chmod +x /tmp/www/cgi-bin/convert
    httpd -p 127.0.0.1:8080 -h /tmp/www
    seen=$(readlink /tls/..data)
    nginx -e stderr -c /conf/nginx.conf -g 'daemon off;' &
    while sleep 0.2; do
      now=$(readlink /tls/..data)
      [ "$now" = "$seen" ] || { seen=$now; kill -HUP $!; }
    done
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook}
spec:
  replicas: 2
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: manager
          image: lab.local/tools:1
          command: [sh, /conf/start.sh]
          ports: DECLARED
          readinessProbe: {tcpSocket: {port: PORT}, periodSeconds: 1}
          volumeMounts: [{name: conf, mountPath: /conf}, {name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - {name: conf, configMap: {name: hook}}
        - {name: tls, secret: {secretName: hook-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: hook}
spec:
  selector: {app: hook}
  ports: [{port: 443, targetPort: PORT}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: demo, annotations: {ADMISSION}}
webhooks:
  - name: hook.example.test
    admissionReviewVersions: [v1beta1]
    sideEffects: None
    failurePolicy: Fail
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo-guarded}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    clientConfig: {service: {name: hook, namespace: demo, path: /mutate}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.demo.test, annotations: {CONVERSION}}
spec:
  group: demo.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {name: hook, namespace: demo, path: /convert}}
