{{- /* The ClusterRoles that add RLJobs to Kubernetes' built-in user roles. */ -}}
{{- if .Values.aggregatedRoles.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-view
  labels: {{- include "rljob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [rljob.dev]
    resources: [rljobs, rljobs/status, rljobs/scale]
    verbs: [get, list, watch]
---
# This grants no new privilege: a user who may edit a namespace can already create pods in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-edit
  labels: {{- include "rljob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [rljob.dev]
    resources: [rljobs, rljobs/scale]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
