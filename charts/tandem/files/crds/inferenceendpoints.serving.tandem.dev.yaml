# Generated from operator/tandem/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceendpoints.serving.tandem.dev
spec:
  group: serving.tandem.dev
  names:
    singular: inferenceendpoint
    listKind: InferenceEndpointList
    kind: InferenceEndpoint
    plural: inferenceendpoints
    shortNames:
    - iep
    categories:
    - tandem
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: One address, with keys and limits, for several deployments.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
          spec:
            properties:
              deployments:
                description: A request goes to those that serve its `model`, and of them to the shortest context that holds
                  it.
                items:
                  properties:
                    name:
                      description: An InferenceDeployment in this namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    weight:
                      description: 'Its share among those with the same model and context. With 0 it gets no request. Default:
                        `100`.'
                      maximum: 1000000
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              tenants:
                description: With any, a request needs the key of one.
                items:
                  properties:
                    name:
                      description: Its name in metrics.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    keySecretRef:
                      properties:
                        name:
                          description: A Secret in this namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        key:
                          description: 'The key that holds the token. Default: `token`.'
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                      required:
                      - name
                      type: object
                      description: Its API key, or several with one on each line.
                    maxConcurrent:
                      maximum: 1000000
                      minimum: 1
                      type: integer
                      description: 'Requests at once. Each replica allows an equal part, rounded up. Default: no limit.'
                    requestsPerMinute:
                      maximum: 100000000
                      minimum: 1
                      type: integer
                      description: 'Each replica allows an equal part. Default: no limit.'
                    priority:
                      description: 'Who goes first in a deployment''s `router.queue`. Default: `Normal`.'
                      enum:
                      - High
                      - Normal
                      - Low
                      type: string
                  required:
                  - name
                  - keySecretRef
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              tls:
                properties:
                  secretName:
                    description: A Secret in this namespace with `tls.crt` and `tls.key`.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - secretName
                type: object
                description: Serves HTTPS in place of HTTP.
              networkPolicy:
                properties:
                  from:
                    description: NetworkPolicy peers, such as your Prometheus, that may still reach the routers without a
                      key.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                type: object
                description: When present, closes the deployments' routers to all but this endpoint, the operator and these
                  peers.
              replicas:
                description: 'Proxy pods. Default: `2`.'
                maximum: 256
                minimum: 1
                type: integer
              image:
                description: 'nginx with its njs module. Default: the operator''s proxy image.'
                maxLength: 512
                pattern: ^[!-~]*$
                type: string
              podTemplate:
                description: Merged last over the generated pod. The container is `main`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              service:
                properties:
                  type:
                    description: 'The Service''s type. Default: `ClusterIP`.'
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                  annotations:
                    additionalProperties:
                      type: string
                    description: Put on the Service, as for a cloud load balancer.
                    type: object
                type: object
                description: The Service in front of the proxies.
              gateway:
                properties:
                  parentRefs:
                    description: The Gateways to attach to. With none, no route is made.
                    items:
                      properties:
                        name:
                          description: The Gateway's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        namespace:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                          description: 'Default: this namespace.'
                        sectionName:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                          description: One listener of the Gateway, by name.
                        port:
                          maximum: 65535
                          minimum: 1
                          type: integer
                          description: The Gateway's listeners on this port.
                        group:
                          maxLength: 253
                          type: string
                          description: 'Default: `gateway.networking.k8s.io`.'
                        kind:
                          maxLength: 63
                          type: string
                          description: 'Default: `Gateway`.'
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                  hostnames:
                    description: The host names to answer for.
                    items:
                      maxLength: 253
                      pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 16
                    type: array
                type: object
                description: An HTTPRoute to the Service, with timeouts fit for streaming.
              drainTimeout:
                description: 'How long a leaving proxy may take to finish its streams. Default: `15m`.'
                maxLength: 64
                pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                type: string
            required:
            - deployments
            type: object
            description: What to serve, and how.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              conditions:
                description: '`Ready`, `Available`, `Reconciling`, `Stalled` and `GatewayRouteReady`, as kstatus reads them.'
                items:
                  properties:
                    type:
                      description: '`Ready`, `Available`, `Reconciling`, `Stalled`, `SLOMet`, `KVTransferHealthy`, `AdaptersReady`,
                        `GatewayRouteReady` or `RolledBack`.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: One word for machines.
                      type: string
                    message:
                      description: What is wrong and what to change.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation that was judged.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              url:
                type: string
                description: The API inside the cluster.
              readyReplicas:
                description: Proxy pods that are ready.
                type: integer
              deployments:
                description: Each listed deployment, as the proxies are told of it.
                items:
                  properties:
                    name:
                      description: The InferenceDeployment.
                      type: string
                    state:
                      description: '`Serving`, `Sleeping`, `Suspended`, `Unavailable` or `Missing`.'
                      type: string
                    models:
                      description: What clients may ask it for, adapters included.
                      items:
                        type: string
                      type: array
                    contextLength:
                      type: integer
                      description: Its longest prompt plus reply. One that is not known counts as the longest.
                    weight:
                      description: As in the spec.
                      type: integer
                  required:
                  - name
                  - state
                  - weight
                  type: object
                type: array
              warnings:
                description: What may not work as meant.
                items:
                  type: string
                type: array
            type: object
            description: What is running.
            default:
              observedGeneration: -1
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Proxies
      type: integer
      jsonPath: .status.readyReplicas
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
