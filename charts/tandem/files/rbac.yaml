# Generated from operator/tandem/api by `make generate`. Do not edit.
namespaced:
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferencedeployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferencedeployments/status
  - inferencepoolscales/status
  verbs:
  - patch
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferencedeployments/finalizers
  verbs:
  - update
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferencepoolscales
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - services
  - serviceaccounts
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - ''
  resources:
  - secrets
  - configmaps
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - controllerrevisions
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - gateway.networking.k8s.io
  resources:
  - httproutes
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - resource.nvidia.com
  resources:
  - computedomains
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferenceendpoints
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.tandem.dev
  resources:
  - inferenceendpoints/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - list
  - create
  - patch
  - delete
- apiGroups:
  - nvidia.com
  resources:
  - dynamoworkermetadatas
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
cluster:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceslices
  verbs:
  - list
  - watch
lease:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
dcgm:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
