# Staging first; then one canary, a tenth of production, an approval, and the rest, a zone at a time and at night.
#
#   lockstep apply -f examples/rollout-policy.yaml
#   lockstep rollout approve production
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: staging
spec:
  machineConfigSelector:
    matchLabels: {machineconfiguration.openshift.io/role: worker}
  nodeSelector:
    matchLabels: {node-role.kubernetes.io/staging: ""}
  maxUnavailable: 50%
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: production
spec:
  machineConfigSelector:
    matchLabels: {machineconfiguration.openshift.io/role: worker}
  nodeSelector:
    matchLabels: {node-role.kubernetes.io/production: ""}
  maxUnavailable: 10%
  rollout:
    after: [staging]
    steps: # Each counts the nodes of the steps before it.
      - {nodes: 1, soak: 30m}
      - {nodes: 10%, approve: true}
    topology: {label: topology.kubernetes.io/zone, oneAtATime: true}
    windows: # Only updates that drain or reboot wait for one.
      - {days: [Mon-Thu], start: "22:00", length: 6h, timeZone: Europe/Berlin}
