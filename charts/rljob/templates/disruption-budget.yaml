{{- /* The PodDisruptionBudget of the operator's pods. */ -}}
{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "rljob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "rljob.selector" . | nindent 6 }}
{{- end }}
