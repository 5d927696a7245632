{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tandem.monitoring.metadata" (dict "root" . "name" "serving" "labels" .Values.monitoring.podMonitor.labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- if .Values.namespaces }}
    matchNames: {{ toJson .Values.namespaces }}
    {{- else }}
    any: true
    {{- end }}
  # Workers, proxies and serving routers: a canary's router sees only probes.
  selector:
    matchExpressions:
      - {key: serving.tandem.dev/role, operator: In, values: [proxy, router, encode, prefill, decode]}
  podMetricsEndpoints:
    {{- range $port := list "http" "system" }}
    - port: {{ $port }}
      relabelings:
        {{- range $label := list "deployment" "role" "revision" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_serving_tandem_dev_{{ $label }}]
          targetLabel: {{ $label }}
        {{- end }}
        # Not `endpoint`, which the Prometheus Operator sets to the port's name.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_serving_tandem_dev_endpoint]
          targetLabel: inference_endpoint
    {{- end }}
{{- end }}
