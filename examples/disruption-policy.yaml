# With this applied, a change of chrony's config restarts chronyd and reboots nothing.
apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata:
  name: cluster
spec:
  nodeDisruptionPolicy:
    files:
      - path: /etc/chrony.conf
        actions:
          - type: Restart
            restart:
              serviceName: chronyd.service
      - path: /etc/motd.d # and all below it
        actions:
          - type: None
