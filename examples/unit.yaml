# A unit of your own, and a drop-in for one that the OS ships.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-units
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    systemd:
      units:
        - name: boot-note.service
          enabled: true
          contents: |
            [Unit]
            Description=Note each boot in the journal

            [Service]
            Type=oneshot
            ExecStart=/usr/bin/echo This machine is managed by Lockstep

            [Install]
            WantedBy=multi-user.target
        # With no contents, the machine's own unit file stays, and only the drop-in is managed.
        - name: chronyd.service
          dropins:
            - name: 10-restart.conf
              contents: |
                [Service]
                Restart=on-failure
                RestartSec=5s
