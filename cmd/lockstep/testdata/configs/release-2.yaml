apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 20-two
  labels: {machineconfiguration.openshift.io/role: worker}
  annotations: {lockstep/release: "2.0"}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files: [{path: /etc/two, contents: {source: "data:,2%0A"}}]
