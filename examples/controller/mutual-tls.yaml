# An nginx that demands a client certificate, and a client that calls it and logs each result.
# The image needs nginx, curl and a shell.
apiVersion: certwheel.dev/v1alpha1
kind: RotatingCertificate
metadata: {name: server, namespace: demo}
spec:
  secretName: server-tls
  names: [server.demo.svc]
  usages: [server]
  source: {authority: {name: default}}
  verify: [{service: {name: server}}]
---
# No handshake can show a client's certificate. This one reads its files for each call, so to have
# stored them is enough, and the Authority's `settle` covers the kubelet's delivery.
apiVersion: certwheel.dev/v1alpha1
kind: RotatingCertificate
metadata: {name: client, namespace: demo}
spec:
  secretName: client-tls
  names: [client.demo.svc]
  usages: [client]
  formats: {combined: {}}
  source: {authority: {name: default}}
  minProof: assumed
---
apiVersion: v1
kind: ConfigMap
metadata: {name: server, namespace: demo}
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
        ssl_client_certificate /tls/ca.crt;
        ssl_verify_client on;
        ssl_verify_depth 2;
        return 200 "ok\n";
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
metadata: {name: server, namespace: demo}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      containers:
        - name: nginx
          image: lab.local/tools:1
          command: [sh, /conf/start.sh]
          securityContext: {runAsUser: 65534}
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts: [{name: conf, mountPath: /conf}, {name: tls, mountPath: /tls}]
      volumes:
        - {name: conf, configMap: {name: server}}
        - {name: tls, secret: {secretName: server-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: server, namespace: demo}
spec:
  selector: {app: server}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: client, namespace: demo}
spec:
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: curl
          image: lab.local/tools:1
          # curl opens its file twice, so it gets a copy that no swap can fall into.
          command:
            - sh
            - -c
            - |
              while sleep 0.1; do
                cp /tls/tls-combined.pem /tmp/own.pem
                curl -fsS -m 60 --cacert /tls/ca.crt --cert /tmp/own.pem --connect-to ::server.demo.svc.cluster.local: https://server.demo.svc
              done
          securityContext: {runAsUser: 65534}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: client-tls}}]
