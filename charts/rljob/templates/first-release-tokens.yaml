{{- /* Lets the operator read the token of each unfinished job that release 0.1 started, since those tokens are random. */ -}}
{{- $jobs := .Values.firstReleaseJobs }}
{{- if .Capabilities.APIVersions.Has "rljob.dev/v1alpha1" }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- range (lookup "rljob.dev/v1alpha1" "RLJob" $namespace "").items }}
{{- if and (dig "status" "pinned" "version" 0 . | int | eq 1) (not (dig "status" "completionTime" "" .)) }}
{{- $jobs = append $jobs (printf "%s/%s" .metadata.namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $job := uniq $jobs }}
{{- $name := printf "%s-%s-token" (include "rljob.name" $) (base $job) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ dir $job | quote }}
  labels: {{- include "rljob.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ base $job }}-token]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ dir $job | quote }}
  labels: {{- include "rljob.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rljob.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
