# All that a server needs in a cluster, also one that runs outside it. Apply namespace.yaml first.
apiVersion: v1
kind: ServiceAccount
metadata: {name: lockstep, namespace: lockstep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lockstep}
rules:
  # To follow readiness and labels, and to cordon.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lockstep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstep}
subjects: [{kind: ServiceAccount, name: lockstep, namespace: lockstep}]
