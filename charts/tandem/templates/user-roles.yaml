{{- if .Values.rbac.aggregate -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tandem.globalName" . }}:view
  labels:
    {{- include "tandem.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [serving.tandem.dev]
    resources: [inferencedeployments, inferenceendpoints, inferencepoolscales]
    verbs: [get, list, watch]
  - apiGroups: [serving.tandem.dev]
    resources: [inferencedeployments/status, inferenceendpoints/status, inferencepoolscales/status, inferencepoolscales/scale]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tandem.globalName" . }}:edit
  labels:
    {{- include "tandem.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [serving.tandem.dev]
    resources: [inferencedeployments, inferenceendpoints]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [serving.tandem.dev]
    resources: [inferencepoolscales/scale]
    verbs: [update, patch]
{{- end }}
