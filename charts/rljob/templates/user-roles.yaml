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
# Whoever may edit a namespace may create pods in it already.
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
