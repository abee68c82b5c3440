{{- /* The operator's Deployment. */ -}}
{{- $trainer := .Values.trainerImage -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rljob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
spec:
  # One replica is the leader, and the others stand by. Jobs keep training while there is no leader.
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "rljob.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rljob.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "rljob.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "rljob.image" (list .Values.image.repository .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --trainer-image
            - {{ include "rljob.image" (list $trainer.repository $trainer.tag) | quote }}
            - --trainer-cuda-image
            - {{ include "rljob.image" (list $trainer.repository $trainer.cudaTag) | quote }}
            - --trainer-pull-policy={{ $trainer.pullPolicy }}
            - --progress-seconds={{ .Values.progressSeconds }}
            - --lease={{ include "rljob.name" . }}
            - --key-secret={{ include "rljob.name" . }}-key
            - --network-policy={{ .Values.networkPolicy.enabled }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
            - --assigned-ids
            {{- end }}
            {{- range $trainer.pullSecrets }}
            - {{ printf "--trainer-pull-secret=%s" .name | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range .Values.networkPolicy.metricsNamespaces | default (.Values.podMonitor.enabled | ternary (list "monitoring") list) }}
            - --metrics-namespace={{ . }}
            {{- end }}
            {{- if or .Values.jobDefaults .Values.namespaceJobDefaults }}
            {{- /* Kubernetes expands $(NAME) in an argument, and reads $$ as one dollar sign. */}}
            - {{ pick .Values "jobDefaults" "namespaceJobDefaults" | toJson | replace "$" "$$" | printf "--job-defaults=%s" | quote }}
            {{- end }}
            - --health-address=$(POD_IP)
            - --health-port=8081
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: RUST_LOG
              value: {{ .Values.logLevel | quote }}
          ports:
            - name: health
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "rljob.selector" . | nindent 20 }}
      {{- end }}
