# Argo CD does not read kstatus conditions. Add these keys to its ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.serving.tandem.dev_InferenceDeployment: &health |
    local status = obj.status or {}
    if (status.observedGeneration or -1) < (obj.metadata.generation or 0) then
      return {status = "Progressing", message = "Waiting for the operator to see this spec"}
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function is(kind, value)
      return conditions[kind] ~= nil and conditions[kind].status == value
    end
    local function health(word, kind)
      local condition = conditions[kind] or {}
      return {status = word, message = condition.message or condition.reason or "Waiting for the operator"}
    end

    if obj.spec.paused then
      return {status = "Suspended", message = "spec.paused is true"}
    elseif is("Stalled", "True") then
      return health("Degraded", "Stalled")
    elseif obj.spec.suspend then
      return health(is("Reconciling", "True") and "Progressing" or "Suspended", "Ready")
    elseif (conditions.Ready or {}).reason == "AwaitingPromotion" then
      return health("Suspended", "Ready")
    elseif not is("Ready", "True") then
      return health("Progressing", "Ready")
    elseif is("KVTransferHealthy", "False") then
      return health("Degraded", "KVTransferHealthy")
    end
    return health("Healthy", "Ready")
  resource.customizations.health.serving.tandem.dev_InferenceEndpoint: *health
