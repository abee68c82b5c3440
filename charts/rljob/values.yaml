# The operator's image. The defaults here and below are the names of the images that `make images` builds.
image:
  repository: localhost/rljob-operator
  tag: dev
  pullPolicy: IfNotPresent

# The workers' image. A job keeps the image that it started with.
trainerImage:
  repository: localhost/rljob-trainer
  # The tag for pods that request no GPU.
  tag: dev
  # The tag for pods that request a GPU.
  cudaTag: dev-cuda
  pullPolicy: IfNotPresent
  # Image pull secrets, which must exist in each job's namespace, such as [{name: registry}].
  pullSecrets: []

# The namespaces whose jobs the operator runs. It has no access to jobs in any other. Empty means all namespaces.
namespaces: []

# What a job gets if its manifest leaves it out: template, learnerTemplate, actorTemplate, storage and scheduling.
jobDefaults: {}
# The same for single namespaces, such as {team-a: {scheduling: {kueue: {queue: team-a}}}}.
namespaceJobDefaults: {}

# The unfinished jobs that release 0.1 started, such as [team-a/pong]. The operator may read their tokens. `helm upgrade`
# finds them by itself, but `helm template` and Argo CD cannot.
firstReleaseJobs: []

# Adds RLJobs to Kubernetes' built-in view, edit and admin roles.
aggregatedRoles:
  enabled: true

# How often a training job's progress is read and written to its status.
progressSeconds: 5

# The operator's log filter, such as "info" or "warn,rljob_operator=debug".
logLevel: warn,rljob_operator=info
# The log format, text or json, of the operator and of the jobs that it starts.
logFormat: text

networkPolicy:
  # Creates a NetworkPolicy for each job, which admits only the job's pods and the operator.
  enabled: true
  # The namespaces that the policy also admits to the workers' metrics. With podMonitor, empty means [monitoring].
  metricsNamespaces: []

# Monitors for the Prometheus Operator. The ServiceMonitor scrapes the operator, and the PodMonitor scrapes the workers.
serviceMonitor:
  enabled: false
  labels: {}
podMonitor:
  enabled: false
  labels: {}
# A ConfigMap that holds the dashboard, for Grafana's sidecar to load.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# The remaining values apply to the operator's pods. A job's pods take these settings from the job's templates.
replicas: 2
podDisruptionBudget:
  enabled: true
imagePullSecrets: []  # such as [{name: registry}]
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 1Gi
nodeSelector: {}
tolerations: []
affinity: {}  # if empty, the replicas prefer separate nodes
