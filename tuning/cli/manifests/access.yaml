# RBAC cannot tie a name to the caller, so a policy does. It comes before the grant that it limits.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodetune-own-topology
  labels: {app.kubernetes.io/part-of: nodetune}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [topology.node.k8s.io]
        apiVersions: ["*"]
        resources: [noderesourcetopologies]
        operations: [CREATE, UPDATE, DELETE]
        scope: Cluster
  matchConditions:
    - name: is-a-node
      expression: "'system:nodes' in request.userInfo.groups"
  variables:
    - name: target
      expression: "request.operation == 'DELETE' ? oldObject.metadata.name : object.metadata.name"
  validations:
    - expression: "request.userInfo.username == 'system:node:' + variables.target"
      reason: Forbidden
      message: a node may write only the NodeResourceTopology that has its own name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodetune-own-topology
  labels: {app.kubernetes.io/part-of: nodetune}
spec:
  policyName: nodetune-own-topology
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetune-topology-writer
  labels: {app.kubernetes.io/part-of: nodetune}
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetune-topology-writer
  labels: {app.kubernetes.io/part-of: nodetune}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodetune-topology-writer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
