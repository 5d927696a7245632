# Generated from operator/tandem/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencedeployments.serving.tandem.dev
spec:
  group: serving.tandem.dev
  names:
    singular: inferencedeployment
    listKind: InferenceDeploymentList
    kind: InferenceDeployment
    plural: inferencedeployments
    shortNames:
    - idep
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
        description: A model served through a router, a prefill pool and a decode pool.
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
              model:
                properties:
                  name:
                    description: Hub id such as `Qwen/Qwen3-32B`, a folder at `s3://` or `gs://`, or an absolute path inside
                      the pod.
                    maxLength: 512
                    pattern: ^(/[^\x00-\x1f]+|[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)?|(s3|gs)://[A-Za-z0-9][-A-Za-z0-9_.]*(/[-A-Za-z0-9_.=@+]*[-A-Za-z0-9_=@+])*/?)$
                    type: string
                  revision:
                    description: 'Branch, tag or commit. Resolved to a commit once, the same for every pool. Default: `main`.'
                    maxLength: 255
                    pattern: ^[A-Za-z0-9_][-A-Za-z0-9_./+]*$
                    type: string
                  servedName:
                    description: 'The `model` that clients ask for. Default: `name`.'
                    maxLength: 255
                    pattern: ^([^-,\x00-\x20\x7f-\xa0][^,\x00-\x20\x7f-\xa0]*)?$
                    type: string
                  tokenSecretRef:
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
                    description: The hub token, for gated or private models.
                  credentialsSecretRef:
                    properties:
                      name:
                        description: A Secret in this namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: 'For buckets. Its keys, such as `AWS_ACCESS_KEY_ID`, become the pods'' variables. Default:
                      the pod''s identity.'
                  configMapRef:
                    properties:
                      name:
                        description: A ConfigMap in this namespace with the key `config.json`, or Mistral's `params.json`.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: The model's `config.json`, for checking layouts where the operator cannot read it from the
                      hub.
                  source:
                    properties:
                      persistentVolumeClaim:
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in this namespace, mounted read-only.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          subPath:
                            description: The folder inside the volume that holds `config.json`.
                            maxLength: 512
                            type: string
                        required:
                        - claimName
                        type: object
                        description: A volume that already holds the weights.
                        x-kubernetes-validations:
                        - rule: '!has(self.subPath) || !(self.subPath.startsWith(''/'') || ''..'' in self.subPath.split(''/''))'
                          message: must be a relative path without '..'
                          fieldPath: .subPath
                      image:
                        properties:
                          reference:
                            description: Such as `registry.example.com/qwen@sha256:...`. It is pulled with the pod's `imagePullSecrets`.
                            maxLength: 512
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                            type: string
                          subPath:
                            description: The folder inside the image that holds `config.json`.
                            maxLength: 512
                            type: string
                        required:
                        - reference
                        type: object
                        description: An OCI image that holds them, mounted as an image volume.
                        x-kubernetes-validations:
                        - rule: '!has(self.subPath) || !(self.subPath.startsWith(''/'') || ''..'' in self.subPath.split(''/''))'
                          message: must be a relative path without '..'
                          fieldPath: .subPath
                    type: object
                    description: 'Weights that are already there: nothing is downloaded.'
                    x-kubernetes-validations:
                    - rule: '!(has(self.persistentVolumeClaim) && has(self.image))'
                      message: set persistentVolumeClaim or image, not both
                      fieldPath: .image
                  cache:
                    properties:
                      claimName:
                        description: A PersistentVolumeClaim that every worker's node can mount (ReadWriteMany).
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      podTemplate:
                        description: Merged over the download Job's pod.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - claimName
                    type: object
                    description: One Job downloads the weights to this volume before any GPU is held.
                  trustRemoteCode:
                    description: 'Lets the engine run the Python code in the model''s repository. Default: `false`.'
                    type: boolean
                  maxContextLength:
                    maximum: 100000000
                    minimum: 16
                    type: integer
                    description: 'The longest prompt plus reply, in tokens. Default: the model''s own.'
                  yarn:
                    properties:
                      factor:
                        description: How many times longer the context becomes.
                        maximum: 1024
                        minimum: 1
                        type: number
                      originalContextLength:
                        description: The length that the model was trained on. Its model card has both.
                        maximum: 100000000
                        minimum: 16
                        type: integer
                    required:
                    - factor
                    - originalContextLength
                    type: object
                    description: Stretches the model's context with YaRN. Answers to short prompts change too. Only on vLLM.
                  quantization:
                    maxLength: 64
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: 'Such as `fp8`. Default: what the checkpoint declares.'
                  toolCallParser:
                    maxLength: 64
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: Dynamo's parser for tool calls, such as `hermes`.
                  reasoningParser:
                    maxLength: 64
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: Dynamo's parser for reasoning, such as `qwen3`.
                  structuredOutputs:
                    properties:
                      backend:
                        description: 'The engine''s grammar backend. Default: `xgrammar`.'
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                    type: object
                    description: Constrained decoding for JSON schemas and grammars.
                  speculative:
                    properties:
                      method:
                        description: How tokens are proposed.
                        enum:
                        - eagle3
                        - mtp
                        - ngram
                        - draft
                        - eagle
                        - dflash
                        - dspark
                        - medusa
                        - pard
                        - suffix
                        - uno
                        type: string
                      tokens:
                        description: 'Tokens proposed per step. Default: `3`.'
                        maximum: 32
                        minimum: 1
                        type: integer
                      draftModel:
                        properties:
                          name:
                            description: Hub id, or an absolute path inside the pod.
                            maxLength: 512
                            pattern: ^(/[^\x00-\x1f]+|[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)?)$
                            type: string
                          revision:
                            description: 'Branch, tag or commit. Resolved to a commit once. Default: `main`.'
                            maxLength: 255
                            pattern: ^[A-Za-z0-9_][-A-Za-z0-9_./+]*$
                            type: string
                          source:
                            properties:
                              persistentVolumeClaim:
                                properties:
                                  claimName:
                                    description: A PersistentVolumeClaim in this namespace, mounted read-only.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  subPath:
                                    description: The folder inside the volume that holds `config.json`.
                                    maxLength: 512
                                    type: string
                                required:
                                - claimName
                                type: object
                                description: A volume that already holds the weights.
                                x-kubernetes-validations:
                                - rule: '!has(self.subPath) || !(self.subPath.startsWith(''/'') || ''..'' in self.subPath.split(''/''))'
                                  message: must be a relative path without '..'
                                  fieldPath: .subPath
                              image:
                                properties:
                                  reference:
                                    description: Such as `registry.example.com/qwen@sha256:...`. It is pulled with the pod's
                                      `imagePullSecrets`.
                                    maxLength: 512
                                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                                    type: string
                                  subPath:
                                    description: The folder inside the image that holds `config.json`.
                                    maxLength: 512
                                    type: string
                                required:
                                - reference
                                type: object
                                description: An OCI image that holds them, mounted as an image volume.
                                x-kubernetes-validations:
                                - rule: '!has(self.subPath) || !(self.subPath.startsWith(''/'') || ''..'' in self.subPath.split(''/''))'
                                  message: must be a relative path without '..'
                                  fieldPath: .subPath
                            type: object
                            description: Weights that are already there.
                            x-kubernetes-validations:
                            - rule: '!(has(self.persistentVolumeClaim) && has(self.image))'
                              message: set persistentVolumeClaim or image, not both
                              fieldPath: .image
                        required:
                        - name
                        type: object
                        description: The proposing model. `mtp` and `dspark` need one only if the model's own checkpoint lacks
                          their layers.
                      pool:
                        type: string
                        description: 'Only this pool speculates. Default: every pool.'
                        enum:
                        - decode
                    required:
                    - method
                    type: object
                    description: Speculative decoding.
                    x-kubernetes-validations:
                    - rule: '!(self.method in (has(self.draftModel) ? [''ngram'', ''suffix''] : [''eagle'', ''eagle3'', ''dflash'',
                        ''medusa'', ''pard'', ''uno'', ''draft'']))'
                      message: ngram and suffix take no draftModel, mtp and dspark may have one, and the other methods need
                        one
                      fieldPath: .draftModel
                  multimodal:
                    type: boolean
                    description: 'Takes images. Default: on, if the model has a vision tower.'
                  allowInternalMediaURLs:
                    description: 'Lets a request''s media URLs use `http://` and name any address, also inside the cluster.
                      Default: `false`.'
                    type: boolean
                  loopGuard:
                    properties:
                      maxRepeatedTokens:
                        description: 'How many tokens in a row may only repeat those just before. Rules and tables get four
                          times as many. Default: `256`.'
                        maximum: 16384
                        minimum: 32
                        type: integer
                    type: object
                    description: Ends a reply that has collapsed into a loop. Only on vLLM.
                  adapters:
                    items:
                      properties:
                        name:
                          description: The `model` that clients ask for.
                          maxLength: 128
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_./]*$
                          type: string
                        repository:
                          maxLength: 512
                          pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)?|(s3|gs)://[A-Za-z0-9][-A-Za-z0-9_.]*(/[-A-Za-z0-9_.=@+]*[-A-Za-z0-9_=@+])*/?)$
                          type: string
                          description: Hub id, or a folder at `s3://` or `gs://`.
                        revision:
                          description: 'Branch, tag or commit, resolved once. For a bucket or a claim, any label: a new one
                            reads the files again. Default: `main`.'
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_][-A-Za-z0-9_./+]*$
                          type: string
                        source:
                          properties:
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in this namespace, mounted read-only.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                subPath:
                                  description: The folder inside the volume that holds `config.json`.
                                  maxLength: 512
                                  type: string
                              required:
                              - claimName
                              type: object
                              description: A volume with the adapter. Here `subPath` is the folder that holds `adapter_config.json`.
                              x-kubernetes-validations:
                              - rule: '!has(self.subPath) || !(self.subPath.startsWith(''/'') || ''..'' in self.subPath.split(''/''))'
                                message: must be a relative path without '..'
                                fieldPath: .subPath
                          required:
                          - persistentVolumeClaim
                          type: object
                          description: In place of `repository`.
                        baseModel:
                          maxLength: 512
                          type: string
                          description: 'The model that its config must name as its base. Default: `model.name`.'
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - rule: has(self.repository) != has(self.source)
                        message: set either repository or source
                        fieldPath: .repository
                    maxItems: 128
                    type: array
                    description: LoRA adapters. While this list is there, even empty, editing it restarts no worker. Only
                      on vLLM.
                  adapterSettings:
                    properties:
                      maxRank:
                        description: 'The highest rank that an adapter may have. Default: `64`.'
                        enum:
                        - 8
                        - 16
                        - 32
                        - 64
                        - 128
                        - 256
                        - 320
                        - 512
                        type: integer
                      slots:
                        description: 'How many adapters one batch may mix. Each slot takes GPU memory. Default: `4`.'
                        maximum: 128
                        minimum: 1
                        type: integer
                      claimNames:
                        description: Claims to keep mounted, so that adapters on them come and go without a restart.
                        items:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        maxItems: 16
                        type: array
                    type: object
                    description: The workers' room for adapters. Changing it is a rollout.
                required:
                - name
                type: object
                description: The model to serve.
                x-kubernetes-validations:
                - rule: '!has(self.adapters) || self.adapters.all(a, self.adapters.exists_one(b, a.name == b.name) && a.name
                    != (has(self.servedName) && self.servedName != '''' ? self.servedName : self.name))'
                  message: each adapter needs a name of its own, other than the model's
                  fieldPath: .adapters
                - rule: has(self.adapters) || !has(self.adapterSettings)
                  message: 'has no effect without adapters; add `adapters: []`, or remove it'
                  fieldPath: .adapterSettings
                - rule: '!(has(self.cache) && has(self.source) && (has(self.source.persistentVolumeClaim) || has(self.source.image)))'
                  message: set source (the weights are there) or cache (download them), not both
                  fieldPath: .cache
                - rule: '!(has(self.cache) && self.name.startsWith(''/''))'
                  message: cache downloads the weights, so name must be a hub id or a bucket and not a path
                  fieldPath: .cache
                - rule: '!(self.name.matches(''^(s3|gs)://'') && has(self.source) && (has(self.source.persistentVolumeClaim)
                    || has(self.source.image)))'
                  message: name is a bucket, so the weights come from there; remove source, or give another name
                  fieldPath: .source
                - rule: '!(self.name.matches(''^(s3|gs)://'') && has(self.revision)) || self.revision.matches(''^(main|[0-9a-f]{40})$'')'
                  message: a bucket has no branches; remove it, or give the fingerprint from status.resolved.modelCommit
                  fieldPath: .revision
              engine:
                properties:
                  name:
                    description: '`mocker` is Dynamo''s GPU-free simulator. Default: `vllm`.'
                    enum:
                    - vllm
                    - sglang
                    - trtllm
                    - mocker
                    type: string
                  image:
                    description: 'Default: the operator''s image for this engine at the time of the first revision.'
                    maxLength: 512
                    pattern: ^[!-~]*$
                    type: string
                  extraArgs:
                    description: Added to every pool's engine command line.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                  compileCache:
                    properties:
                      claimName:
                        description: A PersistentVolumeClaim that every worker's node can mount (ReadWriteMany).
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - claimName
                    type: object
                    description: Keeps compiled kernels on a volume, for later workers.
                type: object
                description: The inference engine.
              gpu:
                properties:
                  type:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                    type: string
                    description: 'Such as `h200`. Sizes the layout and keeps pods off nodes labelled as another type. Default:
                      from the nodes.'
                  perNode:
                    maximum: 128
                    minimum: 1
                    type: integer
                    description: 'GPUs in one node. Default: from the nodes.'
                  resourceName:
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                    description: 'The extended resource that stands for a GPU. Default: `nvidia.com/gpu`.'
                  deviceClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: Takes GPUs by DRA from this DeviceClass, such as `gpu.nvidia.com`.
                  budget:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: The most GPUs that all pools may hold together, counting surge and terminating pods.
                type: object
                description: The GPUs of every pool.
                x-kubernetes-validations:
                - rule: '!(has(self.resourceName) && has(self.deviceClassName))'
                  message: set resourceName or deviceClassName, not both
                  fieldPath: .deviceClassName
              workers:
                properties:
                  serviceAccountName:
                    description: Your own ServiceAccount for the workers. It is granted the discovery Role.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  podTemplate:
                    description: Merged over every pool's pod, before the pool's own `podTemplate`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: Pod settings for every pool.
              encode:
                properties:
                  replicas:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: 'A fixed count; to free every GPU, use `suspend`. With neither this nor `autoscaling`: 1.'
                  autoscaling:
                    properties:
                      mode:
                        description: '`External`: an HPA, KEDA or `kubectl scale` drives the InferencePoolScale `<name>-<role>`.
                          Default: `Builtin`.'
                        enum:
                        - Builtin
                        - External
                        type: string
                      minReplicas:
                        description: '0 lets the deployment sleep after `idleTimeout`, and is allowed only if every pool has
                          0. Default: `1`.'
                        maximum: 4096
                        minimum: 0
                        type: integer
                      maxReplicas:
                        description: The most replicas that the pool may have.
                        maximum: 4096
                        minimum: 1
                        type: integer
                      targetGPUUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean GPU utilization to hold. A decode pool grows on it only if queue, KV use or ITL
                          agree.
                      targetQueueDepth:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: Waiting requests per replica to hold.
                      targetKVCacheUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean share of the KV cache in use to hold.
                      schedules:
                        description: Higher floors for known peaks. Replicas start early enough to be ready.
                        items:
                          properties:
                            start:
                              description: When the replicas must be ready, in cron's five fields.
                              maxLength: 100
                              type: string
                            end:
                              description: When the floor ends.
                              maxLength: 100
                              type: string
                            timeZone:
                              description: 'An IANA name, such as `Europe/Paris`. Default: `UTC`.'
                              maxLength: 100
                              type: string
                            minReplicas:
                              description: The floor from `start` to `end`.
                              minimum: 1
                              type: integer
                          required:
                          - start
                          - end
                          - minReplicas
                          type: object
                          x-kubernetes-validations:
                          - rule: self.start.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .start
                          - rule: self.end.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .end
                          - rule: self.start != self.end
                            message: must differ from start
                            fieldPath: .end
                          - rule: '!has(self.timeZone) || self.timeZone.matches(''^[A-Z][-+/_0-9A-Za-z]*$'') && self.timeZone
                              != ''Local'' && timestamp(0).getHours(self.timeZone) >= 0'
                            message: timeZone must be an IANA name, such as Europe/Paris or America/New_York
                        maxItems: 16
                        type: array
                    required:
                    - maxReplicas
                    type: object
                    description: Scales the pool with its load.
                    x-kubernetes-validations:
                    - rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                      message: must not exceed maxReplicas
                      fieldPath: .minReplicas
                    - rule: '!has(self.mode) || self.mode != ''External'' || !(has(self.targetGPUUtilizationPercentage) ||
                        has(self.targetQueueDepth) || has(self.targetKVCacheUtilizationPercentage))'
                      message: with External the targets belong to your HPA or KEDA; remove them here
                      fieldPath: .mode
                    - rule: '!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)'
                      message: a schedule's minReplicas must not exceed maxReplicas
                      fieldPath: .schedules
                  parallelism:
                    properties:
                      strategy:
                        description: 'What to favour when choosing the sizes that are left out. Default: `Throughput`.'
                        enum:
                        - Throughput
                        - Latency
                        type: string
                      tensor:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs that share each layer.
                      pipeline:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Stages that the layers are split into.
                      data:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Attention ranks inside one replica. A replica holds tensor x pipeline x data GPUs.
                      expert:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: 'Ways that a MoE model''s experts are split. 1: each expert is tensor-sharded.'
                      allToAll:
                        enum:
                        - AllGather
                        - DeepEP
                        - NVLink
                        type: string
                        description: 'How tokens reach their experts. Default: DeepEP where published recipes use it, else
                          the engine''s choice.'
                      expertBalancing:
                        description: 'Keeps copies of busy experts, and moves them between GPUs as the load changes (EPLB).
                          Default: `false`.'
                        type: boolean
                      decodeContext:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs of a tensor group that split each sequence's KV cache. Only on vLLM.
                    type: object
                    description: How one replica is spread over GPUs.
                  gpu:
                    properties:
                      type:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                        description: 'Such as `h200`. Sizes the layout and keeps pods off nodes labelled as another type.
                          Default: from the nodes.'
                      perNode:
                        maximum: 128
                        minimum: 1
                        type: integer
                        description: 'GPUs in one node. Default: from the nodes.'
                      resourceName:
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                        description: 'The extended resource that stands for a GPU. Default: `nvidia.com/gpu`.'
                      deviceClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: Takes GPUs by DRA from this DeviceClass, such as `gpu.nvidia.com`.
                    type: object
                    description: Overrides `spec.gpu` for this pool.
                    x-kubernetes-validations:
                    - rule: '!(has(self.resourceName) && has(self.deviceClassName))'
                      message: set resourceName or deviceClassName, not both
                      fieldPath: .deviceClassName
                  maxBatchTokens:
                    maximum: 1048576
                    minimum: 1024
                    type: integer
                    description: 'The most tokens that each data rank takes in one step. Longer prompts are split. Default:
                      the engine''s.'
                  extraArgs:
                    description: Added to this pool's engine command line, after `engine.extraArgs`.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                  podTemplate:
                    description: Merged last over the generated pod, lists by their merge keys. The container is `main`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: The pool that encodes images, on one GPU a replica. Without it, the pool that reads prompts does.
                x-kubernetes-validations:
                - rule: '!(has(self.replicas) && has(self.autoscaling))'
                  message: set replicas or autoscaling, not both
                  fieldPath: .replicas
              prefill:
                properties:
                  replicas:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: 'A fixed count; to free every GPU, use `suspend`. With neither this nor `autoscaling`: 1.'
                  autoscaling:
                    properties:
                      mode:
                        description: '`External`: an HPA, KEDA or `kubectl scale` drives the InferencePoolScale `<name>-<role>`.
                          Default: `Builtin`.'
                        enum:
                        - Builtin
                        - External
                        type: string
                      minReplicas:
                        description: '0 lets the deployment sleep after `idleTimeout`, and is allowed only if every pool has
                          0. Default: `1`.'
                        maximum: 4096
                        minimum: 0
                        type: integer
                      maxReplicas:
                        description: The most replicas that the pool may have.
                        maximum: 4096
                        minimum: 1
                        type: integer
                      targetGPUUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean GPU utilization to hold. A decode pool grows on it only if queue, KV use or ITL
                          agree.
                      targetQueueDepth:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: Waiting requests per replica to hold.
                      targetKVCacheUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean share of the KV cache in use to hold.
                      schedules:
                        description: Higher floors for known peaks. Replicas start early enough to be ready.
                        items:
                          properties:
                            start:
                              description: When the replicas must be ready, in cron's five fields.
                              maxLength: 100
                              type: string
                            end:
                              description: When the floor ends.
                              maxLength: 100
                              type: string
                            timeZone:
                              description: 'An IANA name, such as `Europe/Paris`. Default: `UTC`.'
                              maxLength: 100
                              type: string
                            minReplicas:
                              description: The floor from `start` to `end`.
                              minimum: 1
                              type: integer
                          required:
                          - start
                          - end
                          - minReplicas
                          type: object
                          x-kubernetes-validations:
                          - rule: self.start.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .start
                          - rule: self.end.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .end
                          - rule: self.start != self.end
                            message: must differ from start
                            fieldPath: .end
                          - rule: '!has(self.timeZone) || self.timeZone.matches(''^[A-Z][-+/_0-9A-Za-z]*$'') && self.timeZone
                              != ''Local'' && timestamp(0).getHours(self.timeZone) >= 0'
                            message: timeZone must be an IANA name, such as Europe/Paris or America/New_York
                        maxItems: 16
                        type: array
                    required:
                    - maxReplicas
                    type: object
                    description: Scales the pool with its load.
                    x-kubernetes-validations:
                    - rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                      message: must not exceed maxReplicas
                      fieldPath: .minReplicas
                    - rule: '!has(self.mode) || self.mode != ''External'' || !(has(self.targetGPUUtilizationPercentage) ||
                        has(self.targetQueueDepth) || has(self.targetKVCacheUtilizationPercentage))'
                      message: with External the targets belong to your HPA or KEDA; remove them here
                      fieldPath: .mode
                    - rule: '!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)'
                      message: a schedule's minReplicas must not exceed maxReplicas
                      fieldPath: .schedules
                  parallelism:
                    properties:
                      strategy:
                        description: 'What to favour when choosing the sizes that are left out. Default: `Throughput`.'
                        enum:
                        - Throughput
                        - Latency
                        type: string
                      tensor:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs that share each layer.
                      pipeline:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Stages that the layers are split into.
                      data:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Attention ranks inside one replica. A replica holds tensor x pipeline x data GPUs.
                      expert:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: 'Ways that a MoE model''s experts are split. 1: each expert is tensor-sharded.'
                      allToAll:
                        enum:
                        - AllGather
                        - DeepEP
                        - NVLink
                        type: string
                        description: 'How tokens reach their experts. Default: DeepEP where published recipes use it, else
                          the engine''s choice.'
                      expertBalancing:
                        description: 'Keeps copies of busy experts, and moves them between GPUs as the load changes (EPLB).
                          Default: `false`.'
                        type: boolean
                      decodeContext:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs of a tensor group that split each sequence's KV cache. Only on vLLM.
                    type: object
                    description: How one replica is spread over GPUs.
                  gpu:
                    properties:
                      type:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                        description: 'Such as `h200`. Sizes the layout and keeps pods off nodes labelled as another type.
                          Default: from the nodes.'
                      perNode:
                        maximum: 128
                        minimum: 1
                        type: integer
                        description: 'GPUs in one node. Default: from the nodes.'
                      resourceName:
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                        description: 'The extended resource that stands for a GPU. Default: `nvidia.com/gpu`.'
                      deviceClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: Takes GPUs by DRA from this DeviceClass, such as `gpu.nvidia.com`.
                    type: object
                    description: Overrides `spec.gpu` for this pool.
                    x-kubernetes-validations:
                    - rule: '!(has(self.resourceName) && has(self.deviceClassName))'
                      message: set resourceName or deviceClassName, not both
                      fieldPath: .deviceClassName
                  maxBatchTokens:
                    maximum: 1048576
                    minimum: 1024
                    type: integer
                    description: 'The most tokens that each data rank takes in one step. Longer prompts are split. Default:
                      the engine''s.'
                  extraArgs:
                    description: Added to this pool's engine command line, after `engine.extraArgs`.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                  podTemplate:
                    description: Merged last over the generated pod, lists by their merge keys. The container is `main`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: The pool that reads prompts. Without it, the decode pool does both phases.
                x-kubernetes-validations:
                - rule: '!(has(self.replicas) && has(self.autoscaling))'
                  message: set replicas or autoscaling, not both
                  fieldPath: .replicas
              decode:
                properties:
                  replicas:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: 'A fixed count; to free every GPU, use `suspend`. With neither this nor `autoscaling`: 1.'
                  autoscaling:
                    properties:
                      mode:
                        description: '`External`: an HPA, KEDA or `kubectl scale` drives the InferencePoolScale `<name>-<role>`.
                          Default: `Builtin`.'
                        enum:
                        - Builtin
                        - External
                        type: string
                      minReplicas:
                        description: '0 lets the deployment sleep after `idleTimeout`, and is allowed only if every pool has
                          0. Default: `1`.'
                        maximum: 4096
                        minimum: 0
                        type: integer
                      maxReplicas:
                        description: The most replicas that the pool may have.
                        maximum: 4096
                        minimum: 1
                        type: integer
                      targetGPUUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean GPU utilization to hold. A decode pool grows on it only if queue, KV use or ITL
                          agree.
                      targetQueueDepth:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: Waiting requests per replica to hold.
                      targetKVCacheUtilizationPercentage:
                        maximum: 100
                        minimum: 1
                        type: integer
                        description: Mean share of the KV cache in use to hold.
                      schedules:
                        description: Higher floors for known peaks. Replicas start early enough to be ready.
                        items:
                          properties:
                            start:
                              description: When the replicas must be ready, in cron's five fields.
                              maxLength: 100
                              type: string
                            end:
                              description: When the floor ends.
                              maxLength: 100
                              type: string
                            timeZone:
                              description: 'An IANA name, such as `Europe/Paris`. Default: `UTC`.'
                              maxLength: 100
                              type: string
                            minReplicas:
                              description: The floor from `start` to `end`.
                              minimum: 1
                              type: integer
                          required:
                          - start
                          - end
                          - minReplicas
                          type: object
                          x-kubernetes-validations:
                          - rule: self.start.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .start
                          - rule: self.end.matches('^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*(
                              +[-,/*#0-9A-Za-z]+){3} *$')
                            message: 'must be cron''s five fields: minute (0-59), hour (0-23), day, month and weekday, as
                              in 0 8 * * 1-5'
                            fieldPath: .end
                          - rule: self.start != self.end
                            message: must differ from start
                            fieldPath: .end
                          - rule: '!has(self.timeZone) || self.timeZone.matches(''^[A-Z][-+/_0-9A-Za-z]*$'') && self.timeZone
                              != ''Local'' && timestamp(0).getHours(self.timeZone) >= 0'
                            message: timeZone must be an IANA name, such as Europe/Paris or America/New_York
                        maxItems: 16
                        type: array
                    required:
                    - maxReplicas
                    type: object
                    description: Scales the pool with its load.
                    x-kubernetes-validations:
                    - rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                      message: must not exceed maxReplicas
                      fieldPath: .minReplicas
                    - rule: '!has(self.mode) || self.mode != ''External'' || !(has(self.targetGPUUtilizationPercentage) ||
                        has(self.targetQueueDepth) || has(self.targetKVCacheUtilizationPercentage))'
                      message: with External the targets belong to your HPA or KEDA; remove them here
                      fieldPath: .mode
                    - rule: '!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)'
                      message: a schedule's minReplicas must not exceed maxReplicas
                      fieldPath: .schedules
                  parallelism:
                    properties:
                      strategy:
                        description: 'What to favour when choosing the sizes that are left out. Default: `Throughput`.'
                        enum:
                        - Throughput
                        - Latency
                        type: string
                      tensor:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs that share each layer.
                      pipeline:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Stages that the layers are split into.
                      data:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: Attention ranks inside one replica. A replica holds tensor x pipeline x data GPUs.
                      expert:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: 'Ways that a MoE model''s experts are split. 1: each expert is tensor-sharded.'
                      allToAll:
                        enum:
                        - AllGather
                        - DeepEP
                        - NVLink
                        type: string
                        description: 'How tokens reach their experts. Default: DeepEP where published recipes use it, else
                          the engine''s choice.'
                      expertBalancing:
                        description: 'Keeps copies of busy experts, and moves them between GPUs as the load changes (EPLB).
                          Default: `false`.'
                        type: boolean
                      decodeContext:
                        maximum: 1024
                        minimum: 1
                        type: integer
                        description: GPUs of a tensor group that split each sequence's KV cache. Only on vLLM.
                    type: object
                    description: How one replica is spread over GPUs.
                  gpu:
                    properties:
                      type:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                        description: 'Such as `h200`. Sizes the layout and keeps pods off nodes labelled as another type.
                          Default: from the nodes.'
                      perNode:
                        maximum: 128
                        minimum: 1
                        type: integer
                        description: 'GPUs in one node. Default: from the nodes.'
                      resourceName:
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                        description: 'The extended resource that stands for a GPU. Default: `nvidia.com/gpu`.'
                      deviceClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: Takes GPUs by DRA from this DeviceClass, such as `gpu.nvidia.com`.
                    type: object
                    description: Overrides `spec.gpu` for this pool.
                    x-kubernetes-validations:
                    - rule: '!(has(self.resourceName) && has(self.deviceClassName))'
                      message: set resourceName or deviceClassName, not both
                      fieldPath: .deviceClassName
                  maxBatchTokens:
                    maximum: 1048576
                    minimum: 1024
                    type: integer
                    description: 'The most tokens that each data rank takes in one step. Longer prompts are split. Default:
                      the engine''s.'
                  extraArgs:
                    description: Added to this pool's engine command line, after `engine.extraArgs`.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                  podTemplate:
                    description: Merged last over the generated pod, lists by their merge keys. The container is `main`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: The pool that writes replies.
                x-kubernetes-validations:
                - rule: '!(has(self.replicas) && has(self.autoscaling))'
                  message: set replicas or autoscaling, not both
                  fieldPath: .replicas
              router:
                properties:
                  mode:
                    description: 'How a worker is chosen. `KV` weighs cached prefixes against load. Default: `KV`.'
                    enum:
                    - KV
                    - RoundRobin
                    - Random
                    - LeastLoaded
                    type: string
                  replicas:
                    description: 'Router pods. Default: `2`.'
                    maximum: 256
                    minimum: 1
                    type: integer
                  migrationLimit:
                    description: 'How often a running request may move to another worker when its own dies. Default: `3`.'
                    maximum: 100
                    minimum: 0
                    type: integer
                  queue:
                    properties:
                      limit:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: 'Requests that may wait for each worker. Past it, clients get 429 at once. Default: no
                          limit.'
                      order:
                        description: 'Which waiting prompt is read next. `ShortestFirst` favours those with few uncached tokens,
                          and starves none. Default: `Arrival`.'
                        enum:
                        - Arrival
                        - ShortestFirst
                        type: string
                    type: object
                    description: Requests that wait for a worker.
                  cacheCredit:
                    maximum: 100
                    minimum: 0
                    type: number
                    description: 'How much a worker''s cached prefix counts against its load. 0 ignores the cache. Default:
                      1.'
                  anthropicAPI:
                    description: 'Also serves Anthropic''s Messages API, at `/v1/messages`. Dynamo calls it experimental.
                      Default: `false`.'
                    type: boolean
                  image:
                    description: 'Default: the operator''s router image at the time of the first revision.'
                    maxLength: 512
                    pattern: ^[!-~]*$
                    type: string
                  extraArgs:
                    description: Added to the router's command line.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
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
                    description: The Service in front of the routers.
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
                type: object
                description: The OpenAI-compatible front.
                x-kubernetes-validations:
                - rule: '!has(self.mode) || self.mode == ''KV'' || !(has(self.cacheCredit) || has(self.queue) && (has(self.queue.limit)
                    || has(self.queue.order) && self.queue.order != ''Arrival''))'
                  message: must be KV for queue and cacheCredit, as only that mode follows each worker's load and cache
                  fieldPath: .mode
              kvCache:
                properties:
                  blockSize:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: Tokens per KV block.
                  dtype:
                    maxLength: 64
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: 'Such as `fp8`. Default: the model''s own.'
                  offload:
                    properties:
                      cpuMemory:
                        description: Host memory per pod for KV blocks that leave the GPU. It is added to the pod's memory
                          request.
                        maximum: 999999999999999
                        minimum: 0
                        pattern: ^[0-9]{1,15}(\.[0-9]{1,6})?(Ki|Mi|Gi|Ti|k|M|G|T)?$
                        x-kubernetes-int-or-string: true
                      pool:
                        enum:
                        - prefill
                        - decode
                        type: string
                        description: 'Only this pool offloads. Default: every pool.'
                    required:
                    - cpuMemory
                    type: object
                    description: Keeps evicted blocks in host memory.
                type: object
                description: One setting for all pools, so that they cannot disagree.
              kvTransfer:
                properties:
                  transport:
                    description: '`Auto` reads the nodes. `RDMA` and `EFA` never fall back to TCP. `NVLink` is for GB200 and
                      GB300 racks. Default: `Auto`.'
                    enum:
                    - Auto
                    - RDMA
                    - EFA
                    - TCP
                    - NVLink
                    type: string
                  resources:
                    additionalProperties:
                      maximum: 1024
                      minimum: 1
                      type: integer
                    maxProperties: 8
                    type: object
                    description: 'NIC resources per pod, such as `rdma/ib: 1`. May be empty where NICs come by `podTemplate`.'
                  devices:
                    description: 'The network devices to use, such as `mlx5_0:1`. Default: the library''s choice.'
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:]*$
                      type: string
                    maxItems: 64
                    type: array
                  topologyKey:
                    description: A node label. All workers of a revision stay on nodes that share its value.
                    maxLength: 317
                    pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                    type: string
                  linkTest:
                    properties:
                      minGigabytesPerSecond:
                        description: 'The least speed that passes, for one GPU. Default: `0`.'
                        maximum: 100000
                        minimum: 0
                        type: number
                    type: object
                    description: Tests a transfer between two nodes before the first workers start. Changing it restarts no
                      worker.
                type: object
                description: How NIXL moves the KV cache from prefill to decode.
              scheduling:
                properties:
                  gang:
                    description: 'Schedules the pods of a multi-node replica together or not at all. Default: `None`.'
                    enum:
                    - None
                    - Volcano
                    - Coscheduling
                    type: string
                  queueName:
                    description: 'The Volcano queue with `gang: Volcano`, otherwise the Kueue LocalQueue.'
                    maxLength: 63
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  priorityClassName:
                    description: The workers' PriorityClass.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                type: object
                description: Gangs, queues and priority.
              slo:
                properties:
                  ttft:
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                    type: string
                    description: Time to first token.
                  itl:
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                    type: string
                    description: Time between tokens.
                type: object
                description: The latency to hold. It guides the layout and the autoscaler, and rollouts are judged by it.
                x-kubernetes-validations:
                - rule: '!has(self.ttft) || duration(self.ttft) > duration(''0s'')'
                  message: must be longer than zero
                  fieldPath: .ttft
                - rule: '!has(self.itl) || duration(self.itl) > duration(''0s'')'
                  message: must be longer than zero
                  fieldPath: .itl
              workload:
                properties:
                  inputTokens:
                    description: The mean length of a prompt.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  outputTokens:
                    description: The mean length of a reply.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  sharedPrefixPercentage:
                    description: 'How much of a prompt is a prefix that the workers have already cached. Default: `0`.'
                    maximum: 99
                    minimum: 0
                    type: integer
                  requestsPerSecond:
                    maximum: 1000000
                    minimum: 0.001
                    type: number
                    description: The rate to size for. A new deployment's autoscaled pools start with the replicas that it
                      needs.
                required:
                - inputTokens
                - outputTokens
                type: object
                description: The traffic that layouts and counts are chosen for. Changing it restarts no worker.
              rollout:
                properties:
                  progressDeadline:
                    description: 'A rollout fails after this long without progress. Downloads do not count. Default: `1h`.'
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                    type: string
                  capacityWait:
                    description: 'How long new pods may lack GPUs before old replicas are freed for them. Default: `10m`.'
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                    type: string
                  allowDowntime:
                    description: 'Lets a rollout free the last serving pair when nothing else can be spared. Default: `false`.'
                    type: boolean
                  autoRollback:
                    description: 'Restores the last good revision when a rollout fails. Default: `true`.'
                    type: boolean
                  canary:
                    properties:
                      duration:
                        description: 'The least time that the first new pair is held after its probe passes. It takes its
                          share of live traffic. Default: `0s`.'
                        maxLength: 64
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                        type: string
                      maxErrorPercentage:
                        description: 'How many more of its live requests the new revision may fail, refuse or loop on than
                          the old, in percent. Default: `1`.'
                        maximum: 100
                        minimum: 0
                        type: number
                      manual:
                        description: 'Holds the first new pair until `tandem promote`. Default: `false`.'
                        type: boolean
                      fidelity:
                        properties:
                          maxDivergence:
                            maximum: 100
                            minimum: 0
                            type: number
                            description: 'The most mean KL divergence from the old revision, in nats. Default: a limit just
                              above the noise if weights and quantization are unchanged, and otherwise none.'
                          promptsConfigMapRef:
                            properties:
                              name:
                                description: A ConfigMap in this namespace. Each key holds one prompt as text, or chat requests
                                  in `.json` or `.jsonl`.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - name
                            type: object
                            description: Your own prompts, in place of the built-in ones.
                        type: object
                        description: Compares the new revision's answers with the old one's, before it takes live traffic.
                    type: object
                    description: The check on the first new pair.
                type: object
                description: How a change to the workers is rolled out.
                x-kubernetes-validations:
                - rule: '!has(self.progressDeadline) || duration(self.progressDeadline) > duration(''0s'')'
                  message: must be longer than zero
                  fieldPath: .progressDeadline
              drainTimeout:
                description: 'How long a leaving worker or router may take to finish its streams. Default: `15m`.'
                maxLength: 64
                pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                type: string
              idleTimeout:
                description: 'With `minReplicas: 0`, how long without a request before the pools sleep. Default: `15m`.'
                maxLength: 64
                pattern: ^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$
                type: string
              networkPolicy:
                properties:
                  from:
                    description: NetworkPolicy peers, such as your Prometheus, that may reach the workers' metrics port.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                type: object
                description: When present, closes the workers' ports to all but this deployment, the operator and these peers.
              suspend:
                description: 'Drains and frees every GPU, as for a Job. Default: `false`.'
                type: boolean
              paused:
                description: 'The operator changes nothing but status. Default: `false`.'
                type: boolean
            required:
            - model
            - decode
            type: object
            x-kubernetes-validations:
            - rule: '!has(self.prefill) || !has(self.decode) || (has(self.prefill.autoscaling) && has(self.prefill.autoscaling.minReplicas)
                && self.prefill.autoscaling.minReplicas == 0) == (has(self.decode.autoscaling) && has(self.decode.autoscaling.minReplicas)
                && self.decode.autoscaling.minReplicas == 0)'
              message: autoscaling.minReplicas may be 0 only if it is 0 in both prefill and decode
              fieldPath: .prefill
            - rule: '!has(self.encode) || !has(self.decode) || (has(self.encode.autoscaling) && has(self.encode.autoscaling.minReplicas)
                && self.encode.autoscaling.minReplicas == 0) == (has(self.decode.autoscaling) && has(self.decode.autoscaling.minReplicas)
                && self.decode.autoscaling.minReplicas == 0)'
              message: autoscaling.minReplicas may be 0 only if it is 0 in both encode and decode
              fieldPath: .encode
            - rule: '!has(self.encode) || !has(self.model) || !has(self.model.multimodal) || self.model.multimodal'
              message: has nothing to encode while model.multimodal is false
              fieldPath: .encode
            - rule: '!has(self.idleTimeout) || duration(self.idleTimeout) > duration(''0s'')'
              message: must be longer than zero
              fieldPath: .idleTimeout
            description: What to serve, and how.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              conditions:
                description: Conditions as kstatus reads them.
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
                description: The OpenAI API inside the cluster.
              currentRevision:
                type: string
                description: 'The last revision that was rolled out whole: the one that an automatic rollback restores.'
              updateRevision:
                type: string
                description: The revision of the latest accepted spec, or the one that `tandem rollback` holds.
              resolved:
                properties:
                  modelCommit:
                    type: string
                    description: The commit that every pool loads, or the fingerprint of a bucket's files.
                  draftCommit:
                    type: string
                    description: The draft model's commit.
                  engineImage:
                    type: string
                    description: The workers' image.
                  routerImage:
                    type: string
                    description: The routers' image.
                  transport:
                    type: string
                    description: '`RDMA`, `EFA`, `NVLink` or `TCP`.'
                  transportReason:
                    type: string
                    description: Why that transport.
                type: object
                description: What was looked up or chosen for the update revision.
              pools:
                additionalProperties:
                  properties:
                    desiredReplicas:
                      description: What the pool should have, within the budget.
                      type: integer
                    readyReplicas:
                      description: Whole, ready replicas of any revision.
                      type: integer
                    updatedReplicas:
                      description: Replicas of the update revision.
                      type: integer
                    gpusPerReplica:
                      description: GPUs that one replica holds.
                      type: integer
                    nodesPerReplica:
                      description: Nodes that one replica spans.
                      type: integer
                    parallelism:
                      properties:
                        tensor:
                          description: GPUs that share each layer.
                          type: integer
                        pipeline:
                          description: Stages that the layers are split into.
                          type: integer
                        data:
                          description: Attention ranks inside one replica.
                          type: integer
                        expert:
                          description: Ways that the experts are split.
                          type: integer
                      type: object
                      description: The layout in use.
                    lastScale:
                      properties:
                        time:
                          description: When it was decided.
                          format: date-time
                          type: string
                        from:
                          description: Replicas before.
                          type: integer
                        to:
                          description: Replicas after.
                          type: integer
                        reason:
                          description: One word for machines.
                          type: string
                        message:
                          description: The numbers behind it.
                          type: string
                      required:
                      - time
                      - from
                      - to
                      - reason
                      - message
                      type: object
                      description: The last change of `desiredReplicas`.
                    wantedReplicas:
                      type: integer
                      description: What the pool would have if `gpu.budget` did not bind.
                    startupSeconds:
                      type: integer
                      description: How long replicas have taken to become ready.
                    startup:
                      properties:
                        pod:
                          description: The replica's pod whose engine started last.
                          type: string
                        creationTime:
                          description: When the replica was made.
                          type: string
                        schedulingSeconds:
                          description: Until it had a node.
                          type: integer
                        imageSeconds:
                          description: Pulling images and mounting volumes.
                          type: integer
                        weightsSeconds:
                          description: Init containers, such as the download.
                          type: integer
                        engineSeconds:
                          description: From the engine's start until it was ready. This includes reading the weights.
                          type: integer
                      required:
                      - pod
                      - creationTime
                      - schedulingSeconds
                      - imageSeconds
                      - weightsSeconds
                      - engineSeconds
                      type: object
                      description: Where the newest replica's start went.
                    utilizationSource:
                      type: string
                      description: 'Where the autoscaler''s GPU utilization comes from: `DCGM` or `EngineBusyTime`.'
                    learned:
                      properties:
                        itlCorrection:
                          type: number
                          description: The part of a decode step that does not grow with the batch, as a multiple of what
                            was expected.
                        spareReplicas:
                          type: number
                          description: What recent bursts needed above the load.
                        overloadRequestsPerSecond:
                          type: number
                          description: The rate for each replica at which the pool missed its `slo` after it had shrunk.
                        overloadTime:
                          format: date-time
                          type: string
                          description: When that was.
                        overloadBackoffSeconds:
                          type: integer
                          description: For how long the pool does not shrink to that rate again.
                      type: object
                      description: What the autoscaler has learned and could not observe again after a restart.
                    schedule:
                      properties:
                        minReplicas:
                          description: The floor.
                          type: integer
                        startTime:
                          description: When its replicas are due.
                          format: date-time
                          type: string
                        endTime:
                          description: When it ends.
                          format: date-time
                          type: string
                        orderTime:
                          format: date-time
                          type: string
                          description: When its replicas were ordered, until they are all ready.
                      required:
                      - minReplicas
                      - startTime
                      - endTime
                      type: object
                      description: The scheduled floor that is in force.
                    scheduledStartupSeconds:
                      additionalProperties:
                        type: integer
                      type: object
                      description: How long each schedule's replicas last took from their order until all were ready, by `start`
                        and `timeZone`.
                  type: object
                description: Each pool, by role.
                type: object
              warnings:
                description: What may not work as meant.
                items:
                  type: string
                type: array
              rollout:
                properties:
                  revision:
                    description: The revision being rolled out.
                    type: string
                  attempt:
                    description: A digest of the settings whose change starts a failed rollout again.
                    type: string
                  startTime:
                    format: date-time
                    type: string
                    description: When this try began.
                  imagePull:
                    properties:
                      startTime:
                        description: When it began.
                        type: string
                      answered:
                        description: Some node has begun to pull.
                        type: boolean
                      endTime:
                        type: string
                        description: When the rollout went on.
                      skippedNodes:
                        description: Up to eight nodes that had not finished by then.
                        items:
                          type: string
                        type: array
                    required:
                    - startTime
                    type: object
                    description: The pull of its new images, ahead of the first pod.
                  baseline:
                    additionalProperties:
                      additionalProperties:
                        type: integer
                      type: object
                    description: The replicas with which each revision would carry the whole load, as of the rollout's start.
                    type: object
                  kept:
                    additionalProperties:
                      additionalProperties:
                        type: integer
                      type: object
                    description: The replicas that old revisions keep for now.
                    type: object
                  progress:
                    description: The most steps seen done.
                    type: integer
                  progressTime:
                    format: date-time
                    type: string
                    description: When it last made progress.
                  canaryPassedTime:
                    format: date-time
                    type: string
                    description: When the first new pair passed its probe.
                  admittedTime:
                    format: date-time
                    type: string
                    description: When the live routers were let send requests to it.
                  canaryWarning:
                    type: string
                    description: What the probe could not confirm.
                  holdPassedTime:
                    format: date-time
                    type: string
                    description: When the first pair's hold ended.
                  doubtTime:
                    format: date-time
                    type: string
                    description: Since when live traffic suggests, but does not prove, that the new revision is worse.
                  resumedTime:
                    format: date-time
                    type: string
                    description: When live traffic was watched again, after a pause or an outage of the operator.
                  traffic:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The operator's counts of live traffic so far. Their form may change.
                  freeing:
                    properties:
                      before:
                        additionalProperties:
                          additionalProperties:
                            type: integer
                          type: object
                        description: What the old revisions kept before the step under way. Empty between steps.
                        type: object
                      scheduled:
                        description: The step has worked when this many new replicas have a node.
                        type: integer
                      drainedTime:
                        format: date-time
                        type: string
                        description: When the freed pods were gone.
                      inVain:
                        description: The freed GPUs did not get a new pod scheduled, and were given back.
                        type: boolean
                    type: object
                    description: Old replicas given up for new pods that lack GPUs.
                  failure:
                    properties:
                      reason:
                        description: One word for machines.
                        type: string
                      message:
                        description: The pod's or the canary's own reason.
                        type: string
                    required:
                    - reason
                    - message
                    type: object
                    description: Why it failed.
                  failedSlo:
                    type: string
                    description: A digest of the `slo` under which it was too slow. Another one starts it again.
                  rollingBack:
                    type: string
                    description: An earlier revision that failed and still serves. This rollout waits until the last good
                      one has replaced it.
                required:
                - revision
                type: object
                description: The rollout under way, or the one that failed.
              history:
                description: How the last rollout of each stored revision ended, oldest first.
                items:
                  properties:
                    revision:
                      description: Its name.
                      type: string
                    previous:
                      type: string
                      description: The revision that it followed.
                    outcome:
                      type: string
                      description: '`InProgress`, `Completed`, `Superseded`, `RolledBack` or `Failed`. Absent if not recorded.'
                    reason:
                      type: string
                      description: Why it failed, or `Manual`.
                    message:
                      type: string
                      description: The same in words.
                    time:
                      type: string
                      description: When it got that outcome.
                    replicas:
                      additionalProperties:
                        type: integer
                      type: object
                      description: Its counts when it last served alone.
                  required:
                  - revision
                  type: object
                type: array
              rollback:
                properties:
                  request:
                    description: The annotation's value.
                    type: string
                  revision:
                    description: The revision that is held.
                    type: string
                  specRevision:
                    description: The spec's own. The hold ends when the spec names another.
                    type: string
                  replicas:
                    additionalProperties:
                      type: integer
                    description: The counts to keep if the spec's are for another layout.
                    type: object
                required:
                - request
                - revision
                - specRevision
                type: object
                description: What `tandem rollback` holds.
              endedRollback:
                type: string
                description: A request of `tandem rollback` that an edit has ended.
              fidelity:
                properties:
                  revision:
                    description: The revision that was measured.
                    type: string
                  comparedWith:
                    description: The revision that served at the time.
                    type: string
                  result:
                    description: '`NotGated`: measured, with no limit to hold it to.'
                    enum:
                    - Passed
                    - Failed
                    - NotGated
                    - NotMeasured
                    type: string
                  message:
                    description: The outcome in words.
                    type: string
                  divergence:
                    type: number
                    description: Mean KL divergence of the next token, in nats.
                  noiseFloor:
                    type: number
                    description: The same for the old revision against itself.
                  limit:
                    type: number
                    description: The most divergence that passes.
                  topTokenAgreement:
                    type: number
                    description: The share of positions, from 0 to 1, where both chose the same token.
                  tokens:
                    type: integer
                    description: How many positions were compared.
                required:
                - revision
                - comparedWith
                - result
                - message
                type: object
                description: How far the answers of the last canary were from those of the revision before it.
              adapters:
                items:
                  properties:
                    name:
                      description: The `model` that clients ask for.
                      type: string
                    state:
                      description: '`Ready`: the workers answer with this version, and no longer with an earlier one.'
                      enum:
                      - Pending
                      - Loading
                      - Ready
                      - Failed
                      type: string
                    reason:
                      type: string
                      description: Why it failed, in one word.
                    message:
                      type: string
                      description: What it waits for, or what to change.
                    workers:
                      description: Ready worker pods that answer with it.
                      type: integer
                    source:
                      type: string
                      description: 'Where workers fetch it: a hub id, a bucket''s address, or a folder in the pod.'
                    commit:
                      type: string
                      description: The hub commit that it is pinned to.
                    baseModel:
                      type: string
                      description: The spec's `baseModel`.
                    version:
                      type: string
                      description: A digest of its entry in the spec.
                    released:
                      description: Every worker has fetched this version or given up, so they may switch to it.
                      type: boolean
                    servedWith:
                      type: string
                      description: The served name of the workers that announce it.
                  required:
                  - name
                  type: object
                type: array
                description: Each of `spec.model.adapters`.
              linkTest:
                properties:
                  revision:
                    description: Whose pods were copied.
                    type: string
                  inputs:
                    additionalProperties:
                      type: string
                    description: What started it.
                    type: object
                  result:
                    description: Where it stands.
                    enum:
                    - Waiting
                    - Running
                    - Passed
                    - Failed
                    - NotRun
                    type: string
                  reason:
                    type: string
                    description: Why it failed.
                  message:
                    description: What was found.
                    type: string
                  startTime:
                    type: string
                    description: When it began.
                  gigabytesPerSecond:
                    type: number
                    description: Of the slowest GPU.
                  transport:
                    type: string
                    description: What carried the data.
                required:
                - revision
                - result
                type: object
                description: The last link test.
              sleep:
                enum:
                - Falling
                - Asleep
                - Waking
                type: string
                description: Absent while awake.
              groupRestarts:
                additionalProperties:
                  properties:
                    count:
                      description: Restarts since a replica of this pool was last ready.
                      type: integer
                    time:
                      description: When the last one was.
                      format: date-time
                      type: string
                    message:
                      description: What the member that caused it reported.
                      type: string
                  required:
                  - count
                  - time
                  - message
                  type: object
                description: Restarts of multi-node replicas, by `<revision>/<role>`.
                type: object
            type: object
            description: What is running.
            default:
              observedGeneration: -1
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .spec.model.name
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Prefill
      type: integer
      jsonPath: .status.pools.prefill.readyReplicas
    - name: Decode
      type: integer
      jsonPath: .status.pools.decode.readyReplicas
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Encode
      type: integer
      jsonPath: .status.pools.encode.readyReplicas
      priority: 1
    - name: Revision
      type: string
      jsonPath: .status.currentRevision
      priority: 1
    - name: Transport
      type: string
      jsonPath: .status.resolved.transport
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
