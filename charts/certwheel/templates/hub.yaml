{{- if (.Values.hosts).enabled }}
{{- $service := .Values.hosts.service | default dict }}
# A Service of its own, so that nothing else of the controller is reached from outside.
apiVersion: v1
kind: Service
metadata:
  name: certwheel-hub
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certwheel.labels" . | nindent 4 }}
  annotations: {{- $service.annotations | default dict | toYaml | nindent 4 }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector: {{- include "certwheel.selector" . | nindent 4 }}
  ports:
    - name: hub
      port: 7443
      targetPort: hub
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- end }}
