{{- /* The operator's ServiceAccount and its permissions. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rljob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "rljob.name" $ }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "rljob.labels" $ | nindent 4 }}
rules:
  # A job is deleted when its ttlSecondsAfterFinished has passed.
  - apiGroups: [rljob.dev]
    resources: [rljobs]
    verbs: [list, watch, delete]
  # The operator sets no finalizer, but an owner reference that blocks deletion needs this permission.
  - apiGroups: [rljob.dev]
    resources: [rljobs/status, rljobs/finalizers]
    verbs: [update]
  # A patch stops a finished job's containers and keeps their logs, or takes a lost learner out of DNS.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create]
  # A job's token is derived from the operator's key, so its Secret is never read back.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # A job's policy allows outgoing traffic if another policy denies it.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, create, patch]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, create, patch, deletecollection]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch]
  # A job gets a ConfigMap with a copy of its files, and a PersistentVolumeClaim if it names no storage.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims]
    verbs: [get, create]
  # Only a pod's Events say why its volume cannot be attached.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "rljob.name" $ }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "rljob.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "rljob.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rljob.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
# A job in Kueue needs the node labels of its flavors and the value of its priority class, which have no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rljob.name" . }}-queues
  labels: {{- include "rljob.labels" . | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, workloadpriorityclasses]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "rljob.name" . }}-queues
  labels: {{- include "rljob.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "rljob.name" . }}-queues
subjects:
  - kind: ServiceAccount
    name: {{ include "rljob.name" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "rljob.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "rljob.name" . }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "rljob.name" . }}-key]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "rljob.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rljob.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "rljob.name" . }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "rljob.name" . }}
    namespace: {{ .Release.Namespace | quote }}
