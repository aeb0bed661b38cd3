{{- /*
The kinds of the mode replace. A CRD that cert-manager has left is used as it is.
These have no schema, so that a field which certwheel lacks reaches it and gets a condition.
Nothing removes them, since every Certificate would go with them.
*/}}
{{- if eq (include "certwheel.certManagerMode" .) "replace" }}
{{- $shortNames := dict "Certificate" (list "cert" "certs") "Issuer" (list "iss") "ClusterIssuer" (list "ciss") }}
{{- range $kind, $short := $shortNames }}
{{- $plural := printf "%ss" (lower $kind) }}
{{- $name := printf "%s.cert-manager.io" $plural }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels: {{- include "certwheel.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: cert-manager.io
  scope: {{ eq $kind "ClusterIssuer" | ternary "Cluster" "Namespaced" }}
  names: {kind: {{ $kind }}, plural: {{ $plural }}, shortNames: {{ toJson $short }}, categories: [cert-manager]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        {{- if eq $kind "Certificate" }}
        - {name: Served, type: string, jsonPath: '.status.conditions[?(@.type=="Served")].status'}
        - {name: Secret, type: string, jsonPath: .spec.secretName}
        {{- end }}
        - {name: Status, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
{{- end }}
{{- end }}
{{- end }}
