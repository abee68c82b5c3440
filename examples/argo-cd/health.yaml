# Teaches Argo CD the health of an RLJob:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argo-cd/health.yaml
data:
  resource.customizations.health.rljob.dev_RLJob: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function health(value, kind)
      return {status = value, message = (conditions[kind] or {}).message}
    end
    local function holds(kind)
      return (conditions[kind] or {}).status == "True"
    end

    if status.phase == "Complete" then return health("Healthy", "Complete") end
    if status.phase == "Failed" then return health("Degraded", "Failed") end
    if status.observedGeneration ~= obj.metadata.generation then return health("Progressing") end
    if status.phase == "Suspended" then return health("Suspended", "Suspended") end
    if status.phase == "Queued" then return health("Suspended", "Queued") end
    if holds("Stalled") then return health("Degraded", "Stalled") end
    -- A job that trains counts as healthy, so that a sync does not wait for its end.
    if holds("Running") then return health("Healthy", "Running") end
    return health("Progressing", "Running")
