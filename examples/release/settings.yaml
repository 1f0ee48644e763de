# The other half of the release in os.yaml: settings that only that image understands.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 20-agent-settings
  labels:
    machineconfiguration.openshift.io/role: worker
  annotations:
    lockstep/release: "2.4"
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/agent/agent.conf
          contents:
            source: data:,format%20%3D%202%0A
