apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 80-roleless
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files: [{path: /etc/roleless, contents: {source: "data:,x%0A"}}]
