{{/* The names, labels and image references that the templates share. */}}

{{- define "rljob.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "rljob.selector" -}}
app.kubernetes.io/name: rljob-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rljob.labels" -}}
{{ include "rljob.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Joins a list of a repository and a tag. YAML reads a tag of digits as a float, which would print as 2.026e+07. */}}
{{- define "rljob.image" -}}
{{ first . }}:{{ kindIs "string" (last .) | ternary (last .) (int64 (last .)) }}
{{- end }}
