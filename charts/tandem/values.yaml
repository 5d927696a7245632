# The operator's image. The activator of a sleeping deployment runs it too.
image:
  repository: tandem
  tag: ""  # default: the chart's appVersion
  digest: ""  # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica holds the Lease and works; the others stand by.
replicas: 2

# The namespaces to serve, which must exist. Empty: all of them.
namespaces: []

# CRDs are upgraded with the release, and kept when it is uninstalled.
crds:
  tandem: true  # false for a second release in the same cluster
  dynamo: true  # false where something else, such as NVIDIA's operator, owns DynamoWorkerMetadata

rbac:
  aggregate: true  # adds Tandem's resources to the view, edit and admin roles

# ValidatingAdmissionPolicies, for namespaces whose users or models do not trust each other.
admissionPolicies:
  networking: false  # router.service, router.gateway and networkPolicy need the right to create what they become
  registrations: false  # a pod may write no DynamoWorkerMetadata but its own

# Default images, by name: vllm, sglang, trtllm, mocker, router, proxy. A change restarts only endpoints' proxies.
images: {}

# The model hub. Tokens are sent nowhere else.
hub:
  endpoint: ""  # default: https://huggingface.co
  proxy: ""
  ca: ""  # extra certificates to trust, as PEM (--set-file hub.ca=ca.pem)

# Leaves pods' user and group ids to the cluster. On by itself where Helm sees OpenShift.
assignedUserIds: false

# Where GPU utilization comes from: dcgm-exporter's pods, or a Prometheus that scrapes them.
dcgm:
  namespace: gpu-operator  # "" turns the search for the pods off
  selector: app=nvidia-dcgm-exporter
  port: 9400
  # With `namespaces` set, the operator needs a Role in dcgm.namespace. `helm template` and Argo CD
  # cannot see whether that namespace exists, so they need Always.
  role: IfNamespaceExists
  prometheusUrl: ""

log:
  format: json
  level: info

# The first three need the Prometheus Operator's CRDs. The dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  serviceMonitor: {enabled: false, labels: {}}
  podMonitor: {enabled: false, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {}}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}  # default: prefer a node of its own for each replica
priorityClassName: ""
extraArgs: []
extraEnv: []
