# Public certificates for the namespace `demo`, by http-01 through an Ingress.
apiVersion: certwheel.dev/v1alpha1
kind: Authority
metadata: {name: public}
spec:
  allowedNamesByNamespace:
    demo: [example.test, "*.example.test"]
  source:
    acme:
      directory: letsencrypt
      agreeToTerms: true
      solver: {http: {ingressClass: traefik}}
---
apiVersion: certwheel.dev/v1alpha1
kind: RotatingCertificate
metadata: {name: web, namespace: demo}
spec:
  secretName: web-tls
  names: [example.test, www.example.test]
  source: {authority: {name: public}}
