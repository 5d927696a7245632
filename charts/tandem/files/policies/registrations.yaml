# Dynamo names a registration after its pod, or its pod and container. A Role cannot list names not yet known.
matchConstraints:
  resourceRules:
    - apiGroups: [nvidia.com]
      apiVersions: ["*"]
      resources: [dynamoworkermetadatas]
      operations: [CREATE, UPDATE, DELETE]
matchConditions:
  - name: account-of-this-namespace
    expression: "request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':')"
variables:
  - name: name
    expression: "object == null ? oldObject.metadata.name : object.metadata.name"
validations:
  - expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([])
      .exists(pod, variables.name == pod || variables.name.startsWith(pod + '-'))
    reason: Forbidden
    message: a pod may write only the DynamoWorkerMetadata that is named after it
