# The operator makes these objects with its own rights. A field that an edit leaves as it was is not checked.
matchConstraints:
  resourceRules:
    - apiGroups: [serving.tandem.dev]
      apiVersions: ["*"]
      resources: [inferencedeployments, inferenceendpoints]
      operations: [CREATE, UPDATE]
variables:
  - name: old
    expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"
  # A deployment has service and gateway under spec.router, and an endpoint under spec.
  - name: front
    expression: "request.kind.kind == 'InferenceEndpoint' ? dyn(object).spec : dyn(object).spec.?router.orValue({})"
  - name: oldFront
    expression: "request.kind.kind == 'InferenceEndpoint' ? variables.old : variables.old.?router.orValue({})"
  - name: path
    expression: "request.kind.kind == 'InferenceEndpoint' ? 'spec' : 'spec.router'"
validations:
  - expression: >-
      (variables.front.?service.?type.orValue('ClusterIP') == 'ClusterIP'
        && size(variables.front.?service.?annotations.orValue({})) == 0)
      || variables.front.?service == variables.oldFront.?service
      || authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    messageExpression: >-
      variables.path + '.service: only a user who may create Services here may set its type or annotations'
  - expression: >-
      size(variables.front.?gateway.?parentRefs.orValue([])) == 0
      || variables.front.?gateway == variables.oldFront.?gateway
      || authorizer.group('gateway.networking.k8s.io').resource('httproutes').namespace(request.namespace)
        .check('create').allowed()
    reason: Forbidden
    messageExpression: "variables.path + '.gateway: only a user who may create HTTPRoutes here may set it'"
  - expression: >-
      !has(object.spec.networkPolicy)
      || (object.spec.?networkPolicy == variables.old.?networkPolicy
        && dyn(object).spec.?deployments.orValue([]).map(each, each.name)
          == variables.old.?deployments.orValue([]).map(each, each.name))
      || authorizer.group('networking.k8s.io').resource('networkpolicies').namespace(request.namespace)
        .check('create').allowed()
    reason: Forbidden
    message: "spec.networkPolicy: only a user who may create NetworkPolicies here may set it"
