# The operator makes these objects with its own rights. A field that an edit leaves as it was is not checked.
matchConstraints:
  resourceRules:
    - apiGroups: [serving.tandem.dev]
      apiVersions: ["*"]
      resources: [inferencedeployments]
      operations: [CREATE, UPDATE]
variables:
  - name: old
    expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"
validations:
  - expression: >-
      (object.spec.?router.?service.?type.orValue('ClusterIP') == 'ClusterIP'
        && size(object.spec.?router.?service.?annotations.orValue({})) == 0)
      || object.spec.?router.?service == variables.old.?router.?service
      || authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    message: "spec.router.service: only a user who may create Services here may set its type or annotations"
  - expression: >-
      size(object.spec.?router.?gateway.?parentRefs.orValue([])) == 0
      || object.spec.?router.?gateway == variables.old.?router.?gateway
      || authorizer.group('gateway.networking.k8s.io').resource('httproutes').namespace(request.namespace)
        .check('create').allowed()
    reason: Forbidden
    message: "spec.router.gateway: only a user who may create HTTPRoutes here may set it"
  - expression: >-
      !has(object.spec.networkPolicy)
      || object.spec.?networkPolicy == variables.old.?networkPolicy
      || authorizer.group('networking.k8s.io').resource('networkpolicies').namespace(request.namespace)
        .check('create').allowed()
    reason: Forbidden
    message: "spec.networkPolicy: only a user who may create NetworkPolicies here may set it"
