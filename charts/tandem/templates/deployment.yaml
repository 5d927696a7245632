{{- $name := include "tandem.fullname" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tandem.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "tandem.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tandem.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with .Values.hub.ca }}{{ $_ := set $annotations "checksum/hub-ca" (sha256sum .) }}{{ end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "tandem.selectorLabels" . | nindent 20 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "tandem.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --listen=:8080
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range $key, $image := merge (dict "activator" (include "tandem.image" .)) (.Values.images | default dict) }}
            {{ include "tandem.arg" (printf "--image=%s=%s" $key $image) }}
            {{- end }}
            {{- range $flag, $value := dict "hub-endpoint" .Values.hub.endpoint "hub-proxy" .Values.hub.proxy "prometheus-url" .Values.dcgm.prometheusUrl }}
            {{- if $value }}
            {{ include "tandem.arg" (printf "--%s=%s" $flag $value) }}
            {{- end }}
            {{- end }}
            {{- if .Values.hub.ca }}
            - --hub-ca-file=/etc/tandem/hub/ca.pem
            {{- end }}
            {{- if or .Values.assignedUserIds (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            - --assigned-user-ids
            {{- end }}
            - --dcgm-namespace={{ if or (not .Values.namespaces) (include "tandem.dcgmRole" .) }}{{ .Values.dcgm.namespace }}{{ end }}
            {{ include "tandem.arg" (print "--dcgm-selector=" .Values.dcgm.selector) }}
            - --dcgm-port={{ .Values.dcgm.port }}
            {{- range .Values.extraArgs }}
            {{ include "tandem.arg" . }}
            {{- end }}
          env:
            {{- range $variable, $field := dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" "POD_IP" "status.podIP" }}
            - name: {{ $variable }}
              valueFrom: {fieldRef: {fieldPath: {{ $field }}}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.hub.ca }}
            - {name: hub-ca, mountPath: /etc/tandem/hub, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- if .Values.hub.ca }}
        - {name: hub-ca, configMap: {name: {{ $name }}-hub-ca}}
        {{- end }}
