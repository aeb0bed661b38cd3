apiVersion: apps/v1
kind: Deployment
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "certwheel.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "certwheel.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := dict }}
      {{- if .Values.notify }}
      {{- $_ := set $annotations "checksum/notify" (include "certwheel.notifyConfig" . | sha256sum) }}
      {{- end }}
      annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: certwheel
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "certwheel.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "certwheel.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --metrics=:9090
            - --acme-listen=:8089
            - --cluster-domain={{ .Values.clusterDomain }}
            - --lease-duration={{ .Values.leaseDuration }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.certManagerAnnotation }}
            - --cert-manager-annotation
            {{- end }}
            {{- with include "certwheel.certManagerMode" . }}
            {{- if and (eq . "follow") $.Values.certManagerAnnotation }}
            {{- fail "certManagerAnnotation would fight the injector of the cert-manager that is followed: set it to false" }}
            {{- end }}
            - --cert-manager={{ . }}
            - --issuer-settle={{ $.Values.certManager.settle | default "2m" }}
            {{- end }}
            {{- if include "certwheel.hasRoutes" . }}
            - {{ printf "--ingress=%s" ((.Values.ingress).controllers | default list | toJson) | quote }}
            {{- end }}
            {{- if .Values.notify }}
            - --notify-config=/etc/certwheel/notify.yaml
            {{- end }}
            {{- if (.Values.hosts).enabled }}
            - --hub-listen=:7443
            {{- with .Values.hosts.advertise }}
            - {{ printf "--hub-advertise=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.pods }}
            {{- if .enabled }}
            - {{ printf "--sidecar-image=%s" (include "certwheel.image" $) | quote }}
            - {{ printf "--sidecar-resources=%s" (toJson .sidecarResources) | quote }}
            - --serving-settle={{ .servingSettle }}
            {{- if .servingSecret }}
            - {{ printf "--serving-secret=%s" .servingSecret | quote }}
            {{- end }}
            {{- if .autocert }}
            - --autocert
            {{- end }}
            {{- end }}
            {{- end }}
          # Admission calls go on arriving for a moment after a pod is told to stop.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
            - {name: acme, containerPort: 8089}
            {{- if (.Values.hosts).enabled }}
            - {name: hub, containerPort: 7443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: vault-token, mountPath: /var/run/secrets/certwheel.dev/vault, readOnly: true}
            {{- if .Values.notify }}
            - {name: notify, mountPath: /etc/certwheel, readOnly: true}
            {{- end }}
      volumes:
        # For an Authority that logs in to Vault. The API server does not take this token.
        - name: vault-token
          projected:
            sources: [{serviceAccountToken: {audience: vault, expirationSeconds: 3600, path: token}}]
        {{- if .Values.notify }}
        # A URL's Secret is optional, so that a missing one never keeps the controller from starting.
        - name: notify
          projected:
            sources:
              - secret: {name: certwheel-notify}
              {{- range $index, $entry := .Values.notify }}
              {{- with $entry.http.urlSecret }}
              - secret:
                  name: {{ quote .name }}
                  optional: true
                  items: [{key: {{ .key | default "url" | quote }}, path: url-{{ $index }}}]
              {{- end }}
              {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
spec:
  selector: {{- include "certwheel.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 9090, targetPort: metrics}
    - {name: acme, port: 8089, targetPort: acme}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicaCount) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "certwheel.selector" . | nindent 6 }}
{{- end }}
