apiVersion: v1
kind: ServiceAccount
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
---
# docs/reference/security.md says what each right is for. Outside its own namespace, none lets it delete
# anything but a pod, by eviction, a Host that is spent, and the kinds that the front ends make.
{{- $mode := include "certwheel.certManagerMode" . }}
{{- $hasRoutes := include "certwheel.hasRoutes" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certwheel
  labels: {{- include "certwheel.labels" . | nindent 4 }}
rules:
  - {apiGroups: [certwheel.dev], resources: [authorities], verbs: [list, watch]}
  - {apiGroups: [certwheel.dev], resources: [rotatingcertificates], verbs: [get, list, watch]}
  - {apiGroups: [certwheel.dev], resources: [authorities/status, rotatingcertificates/status], verbs: [update]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  {{- if (.Values.pods).enabled }}
  - {apiGroups: [certwheel.dev], resources: [authorities], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
  {{- if (.Values.hosts).enabled }}
  - {apiGroups: [certwheel.dev], resources: [hosts], verbs: [get, list, watch, create, patch, delete]}
  {{- end }}
  {{- if or $mode $hasRoutes }}
  - {apiGroups: [certwheel.dev], resources: [rotatingcertificates], verbs: [create, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  {{- end }}
  {{- if $hasRoutes }}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [list, watch]}
  {{- end }}
  {{- if $mode }}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list, watch]}
  {{- end }}
  {{- if eq $mode "replace" }}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [create, update, delete]}
  - {apiGroups: [cert-manager.io], resources: [issuers, clusterissuers], verbs: [list, watch]}
  - {apiGroups: [cert-manager.io], resources: [certificates/status, issuers/status, clusterissuers/status], verbs: [update]}
  - {apiGroups: [certwheel.dev], resources: [authorities], verbs: [get, create, update, delete]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cert-manager-controller, cert-manager-cainjector-leader-election]
    verbs: [get]
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch, patch]
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list, watch, patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch, patch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/status], verbs: [update]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: ["certwheel.dev/*"], verbs: [sign]}
  - {apiGroups: [cert-manager.io], resources: [clusterissuers], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: certwheel
  labels: {{- include "certwheel.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certwheel}
subjects: [{kind: ServiceAccount, name: certwheel, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certwheel], verbs: [get, update]}
  # The key of a pending request is kept in a Secret here.
  - {apiGroups: [""], resources: [secrets], verbs: [delete]}
  - {apiGroups: [cert-manager.io], resources: [certificaterequests], verbs: [get, create, delete]}
  - {apiGroups: [cert-manager.io], resources: [issuers], verbs: [get]}
  # An http-01 challenge gets a route here.
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create, delete]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: certwheel}
subjects: [{kind: ServiceAccount, name: certwheel, namespace: {{ .Release.Namespace | quote }}}]
{{- if ne (toString .Values.publicLease) "false" }}
---
# `certwheel status` reads the Lease to tell whether the controller is alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certwheel-status
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certwheel.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certwheel], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certwheel-status
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certwheel.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: certwheel-status}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
{{- end }}
{{- if .Values.aggregateRoles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certwheel-view
  labels: {{- include "certwheel.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [certwheel.dev], resources: [rotatingcertificates], verbs: [get, list, watch]}
  {{- if eq $mode "replace" }}
  - {apiGroups: [cert-manager.io], resources: [certificates, issuers], verbs: [get, list, watch]}
  {{- end }}
---
# The status is left out: a CA's gates rely on it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certwheel-edit
  labels: {{- include "certwheel.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [certwheel.dev], resources: [rotatingcertificates], verbs: [create, update, patch, delete, deletecollection]}
  {{- if eq $mode "replace" }}
  - {apiGroups: [cert-manager.io], resources: [certificates, issuers], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [cert-manager.io], resources: [certificates/status], verbs: [update]}
  {{- end }}
{{- end }}
