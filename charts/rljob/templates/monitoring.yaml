{{- /* The optional Prometheus monitors and Grafana dashboard. */ -}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rljob.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "rljob.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8081, targetPort: health}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rljob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rljob.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rljob.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-workers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rljob.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector: {{ .Values.namespaces | empty | ternary (dict "any" true) (dict "matchNames" .Values.namespaces) | toJson }}
  selector:
    matchExpressions:
      - {key: rljob.dev/job, operator: Exists}
  podTargetLabels: [rljob.dev/job, rljob.dev/role]
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rljob.labels" . | fromYaml) .Values.grafanaDashboard.labels | toYaml | nindent 4 }}
data:
  rljob.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
