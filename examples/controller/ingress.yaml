# Keeps the Secret `web-tls` of an Ingress, from the Authority `public` in acme.yaml. Use it in place
# of the RotatingCertificate there. The chart needs:
#   ingress: {enabled: true, controllers: [{class: traefik, service: traefik/traefik}]}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  namespace: demo
  annotations: {certwheel.dev/authority: public}
spec:
  ingressClassName: traefik
  tls: [{secretName: web-tls, hosts: [www.example.test]}]
  rules:
    - host: www.example.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
