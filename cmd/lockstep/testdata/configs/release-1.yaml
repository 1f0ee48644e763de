apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 10-one
  labels: {machineconfiguration.openshift.io/role: worker}
  annotations: {lockstep/release: "1.0"}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files: [{path: /etc/one, contents: {source: "data:,1%0A"}}]
