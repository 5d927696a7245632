# A plain Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: tandem-operator
    rules:
      - alert: TandemNoLeader
        expr: absent(tandem_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Tandem operator is working, or none is scraped
          description: Models keep serving, but nothing scales, wakes or rolls out. Run `tandem doctor`.
      - alert: TandemReconcileFailing
        expr: sum(rate(tandem_reconcile_total{result="error"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The Tandem operator keeps failing to reconcile
          description: The operator's log names the deployment and the error.

  - name: tandem-deployments
    rules:
      # Not while a model loads for the first time, and not while it is suspended or asleep.
      - alert: TandemDeploymentUnavailable
        expr: |
          max by (namespace, deployment) (tandem_deployment_condition{condition="Available"}) == 0
          and max by (namespace, deployment) (max_over_time(tandem_deployment_condition{condition="Available"}[1d])) == 1
          and max by (namespace, deployment) (tandem_pool_desired_replicas) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} no longer answers"
          description: "`tandem status {{ $labels.deployment }} -n {{ $labels.namespace }}` says why."
      - alert: TandemDeploymentStalled
        expr: max by (namespace, deployment) (tandem_deployment_condition{condition="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} cannot reach its spec"
          description: "`tandem status {{ $labels.deployment }} -n {{ $labels.namespace }}` says what to change."
      - alert: TandemKVTransferFailing
        expr: max by (namespace, deployment) (tandem_deployment_condition{condition="KVTransferHealthy"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} fails to move KV from prefill to decode"
          description: The KVTransferHealthy condition names the worker, and says what to check.
      - alert: TandemSLOMissed
        expr: max by (namespace, deployment) (tandem_deployment_condition{condition="SLOMet"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} is slower than its SLO"
          description: "`tandem top {{ $labels.deployment }} -n {{ $labels.namespace }}` names the bottleneck."
      - alert: TandemPoolShort
        expr: |
          max by (namespace, deployment, role) (tandem_pool_ready_replicas)
          < max by (namespace, deployment, role) (tandem_pool_desired_replicas)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} lacks {{ $labels.role }} replicas"
          description: "`tandem status {{ $labels.deployment }} -n {{ $labels.namespace }}` lists the pods that are not ready."
      - alert: TandemPoolAtMaximum
        expr: |
          max by (namespace, deployment, role) (tandem_pool_queue_depth)
          > 4 * max by (namespace, deployment, role) (tandem_pool_desired_replicas)
          and max by (namespace, deployment, role) (tandem_pool_desired_replicas)
          >= max by (namespace, deployment, role) (tandem_pool_max_replicas)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} queues requests with {{ $labels.role }} at its maximum"
          description: "Raise spec.{{ $labels.role }}.autoscaling.maxReplicas."

  # These read the routers and workers, so they need the PodMonitor.
  - name: tandem-serving
    rules:
      - alert: TandemRequestsFailing
        expr: |
          sum by (namespace, deployment) (
            rate(dynamo_frontend_requests_total{role="router", status="error", error_type!~"validation|not_found|cancelled"}[5m])
          )
          / sum by (namespace, deployment) (rate(dynamo_frontend_requests_total{role="router"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} fails {{ $value | humanizePercentage }} of its requests"
          description: Clients' own mistakes and cancellations are not counted. Read the routers' and workers' logs.
      - alert: TandemFirstTokenSlow
        expr: |
          histogram_quantile(0.9, sum by (namespace, deployment, le) (
            rate(dynamo_frontend_time_to_first_token_seconds_bucket{role="router"}[5m])
          ))
          > max by (namespace, deployment) (tandem_slo_seconds{latency="ttft"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} is over spec.slo.ttft for a tenth of its requests"
          description: "The 90th percentile is about {{ $value | humanizeDuration }}."
      - alert: TandemTokensSlow
        expr: |
          histogram_quantile(0.9, sum by (namespace, deployment, le) (
            rate(dynamo_frontend_inter_token_latency_seconds_bucket{role="router"}[5m])
          ))
          > max by (namespace, deployment) (tandem_slo_seconds{latency="itl"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} is over spec.slo.itl for a tenth of its tokens"
          description: "The 90th percentile is about {{ $value | humanizeDuration }}."
      - alert: TandemKVCacheFull
        expr: |
          (
            avg by (namespace, deployment, role) (dynamo_component_gpu_cache_usage_percent{role=~"prefill|decode"})
            or avg by (namespace, deployment, role) (vllm:kv_cache_usage_perc{role=~"prefill|decode"})
          ) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} has a full KV cache in {{ $labels.role }}"
          description: Requests wait or are preempted. Add replicas, or set spec.kvCache.dtype to fp8.
