apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: worker}
spec:
  machineConfigSelector:
    matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [worker]}]
  nodeSelector:
    matchLabels: {node-role.kubernetes.io/worker: ""}
  rollout: {healthTimeout: 200ms}
