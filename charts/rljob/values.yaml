# The operator's image. The defaults here and below are the names that `make images` gives.
image:
  repository: localhost/rljob-operator
  tag: dev
  pullPolicy: IfNotPresent

# The workers' image. A job keeps the one that it started with.
trainerImage:
  repository: localhost/rljob-trainer
  # For pods that ask for no GPU.
  tag: dev
  # For pods that ask for a GPU.
  cudaTag: dev-cuda
  pullPolicy: IfNotPresent
  # Secrets that each job's namespace has, such as [{name: registry}].
  pullSecrets: []

# The namespaces whose jobs the operator runs. It then has no right in any other. Empty means all.
namespaces: []

# Adds RLJobs to Kubernetes' own view, edit and admin roles.
aggregatedRoles:
  enabled: true

# How often a training job's progress is read and written to its status.
progressSeconds: 5

# The operator's log filter, such as "info" or "warn,rljob_operator=debug".
logLevel: warn,rljob_operator=info
# text or json, for the operator and for the jobs that it starts.
logFormat: text

networkPolicy:
  # Gives each job a NetworkPolicy that admits only its own pods and the operator.
  enabled: true
  # The namespaces that it also admits to the workers' metrics. With podMonitor, empty means [monitoring].
  metricsNamespaces: []

# For the Prometheus Operator: the operator's metrics, and the workers'.
serviceMonitor:
  enabled: false
  labels: {}
podMonitor:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# The rest are for the operator's own pods. A job's pods take theirs from its templates.
replicas: 2
podDisruptionBudget:
  enabled: true
imagePullSecrets: []  # such as [{name: registry}]
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi
nodeSelector: {}
tolerations: []
affinity: {}  # left empty, the replicas prefer separate nodes
