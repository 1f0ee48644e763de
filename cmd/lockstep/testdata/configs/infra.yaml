apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 70-infra
  labels: {machineconfiguration.openshift.io/role: infra}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files: [{path: /etc/motd, contents: {source: "data:,infra%0A"}}]
