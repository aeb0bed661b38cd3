{{- define "certwheel.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
reinvocationPolicy: IfNeeded
# The controller writes the caBundle.
clientConfig:
  service: {name: certwheel, namespace: {{ .root.Release.Namespace | quote }}, path: /admit}
rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
namespaceSelector:
  matchExpressions:
    - {key: {{ .label }}, operator: In, values: [enabled]}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .root.Release.Namespace | quote }}]}
{{- end }}

{{- if (.Values.pods).enabled }}
# Only pods that ask for something are sent, so no other pod waits for the controller.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: certwheel
  labels: {{- include "certwheel.labels" . | nindent 4 }}
  # Without the first, AKS rewrites each namespaceSelector, and the next upgrade conflicts with that.
  annotations: {{- merge (dict) (.Values.pods.webhookAnnotations | default dict) (dict "admissions.enforcer/disabled" "true") | toYaml | nindent 4 }}
webhooks:
  - name: pods.certwheel.dev
    {{- include "certwheel.webhook" (dict "root" . "label" "certwheel.dev/inject") | nindent 4 }}
    matchConditions:
      - name: annotated
        expression: >-
          has(object.metadata.annotations) && object.metadata.annotations.exists(key,
          key.startsWith('certwheel.dev/') && key != 'certwheel.dev/renew')
  {{- if .Values.pods.autocert }}
  - name: autocert.certwheel.dev
    {{- include "certwheel.webhook" (dict "root" . "label" "autocert.step.sm") | nindent 4 }}
    matchConditions:
      - name: annotated
        expression: has(object.metadata.annotations) && 'autocert.step.sm/name' in object.metadata.annotations
  {{- end }}
{{- end }}
