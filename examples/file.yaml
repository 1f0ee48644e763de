# One file on every worker.
#
#   lockstep apply -f examples/file.yaml --wait
#
# No rule says that a change to /etc/chrony.conf is harmless, so each node drains and reboots.
# Deleting the config brings back what the path held before.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-chrony
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/chrony.conf
          mode: 0644 # The leading zero makes it octal.
          contents:
            # A data URL: %20 is a space and %0A ends a line. For longer files, write
            # "data:;base64," and the output of `base64 -w0 FILE`.
            source: data:,pool%20time.example.com%20iburst%0Amakestep%201.0%203%0Artcsync%0A
