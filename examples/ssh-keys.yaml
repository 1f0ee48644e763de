# SSH keys for the user core. A change of keys needs no drain and no reboot.
# The keys of all of a pool's configs are united, so each team can keep a config of its own.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-ssh-keys
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    passwd:
      users:
        - name: core
          sshAuthorizedKeys:
            # This is not a usable key. Put the line from your own ~/.ssh/id_ed25519.pub here.
            - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI replace-me@example.com
