{{- $ports := merge (dict) (.Values.ports | default dict) (dict "https" 8443 "metrics" 9090 "acme" 8089 "hub" 7443) -}}
{{- $replicas := hasKey .Values "replicaCount" | ternary .Values.replicaCount 2 | int -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "certwheel.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if .Values.hostNetwork }}
  # A new pod may need the node, and so the ports, of an old one.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{- include "certwheel.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "certwheel.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := dict }}
      {{- if .Values.notify }}
      {{- $_ := set $annotations "checksum/notify" (include "certwheel.notifyConfig" . | sha256sum) }}
      {{- end }}
      annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: certwheel
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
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
          imagePullPolicy: {{ (.Values.image).pullPolicy | default "IfNotPresent" }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          args:
            - controller
            - --metrics=:{{ $ports.metrics }}
            - --acme-listen=:{{ $ports.acme }}
            - --cluster-domain={{ .Values.clusterDomain | default "cluster.local" }}
            - --lease-duration={{ .Values.leaseDuration | default "15s" }}
            - --log-format={{ .Values.logFormat | default "text" }}
            {{- if .Values.certManagerAnnotation }}
            - --cert-manager-annotation
            {{- end }}
            {{- with include "certwheel.certManagerMode" . }}
            {{- if and (eq . "follow") $.Values.certManagerAnnotation }}
            {{- fail "certManagerAnnotation would fight the injector of the cert-manager that is followed: set it to false" }}
            {{- end }}
            - --cert-manager={{ . }}
            {{- end }}
            {{- with (.Values.certManager).settle }}
            - --issuer-settle={{ . }}
            {{- end }}
            {{- if include "certwheel.hasRoutes" . }}
            - {{ printf "--ingress=%s" ((.Values.ingress).controllers | default list | toJson) | quote }}
            {{- end }}
            {{- if .Values.notify }}
            - --notify-config=/etc/certwheel/notify.yaml
            {{- end }}
            {{- if (.Values.hosts).enabled }}
            - --hub-listen=:{{ $ports.hub }}
            {{- with .Values.hosts.advertise }}
            - {{ printf "--hub-advertise=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.pods }}
            {{- if .enabled }}
            - {{ printf "--sidecar-image=%s" (include "certwheel.image" $) | quote }}
            - {{ printf "--sidecar-resources=%s" (toJson (.sidecarResources | default dict)) | quote }}
            {{- range .imagePullSecrets }}
            - --sidecar-pull-secret={{ .name }}
            {{- end }}
            - --listen=:{{ $ports.https }}
            - --serving-settle={{ .servingSettle | default "2m" }}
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
            - {name: https, containerPort: {{ $ports.https }}}
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            - {name: acme, containerPort: {{ $ports.acme }}}
            {{- if (.Values.hosts).enabled }}
            - {name: hub, containerPort: {{ $ports.hub }}}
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
{{- if and (.Values.podDisruptionBudget).enabled (gt $replicas 1) }}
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
