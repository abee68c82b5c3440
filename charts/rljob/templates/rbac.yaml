apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rljob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rljob.name" . }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
rules:
  - apiGroups: [rljob.dev]
    resources: [rljobs]
    verbs: [list, watch]
  # The operator sets no finalizer, but an owner reference that blocks deletion takes this right.
  - apiGroups: [rljob.dev]
    resources: [rljobs/status, rljobs/finalizers]
    verbs: [update]
  # A patch stops a finished job's containers and keeps their logs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create]
  # Each job's token is fetched by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  # To tell a job that the ConfigMap of its files is missing.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "rljob.name" . }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "rljob.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rljob.name" . }}
    namespace: {{ .Release.Namespace | quote }}
