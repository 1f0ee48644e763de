# One file on every worker.
#
#   lockstep apply -f examples/chrony.yaml --wait
#
# /etc/chrony.conf is a well-known path: a node that has chrony checks the file and restarts it, and no node reboots.
# Deleting the config brings back what the path held before.
variant: lockstep
version: 1.0.0
name: 40-chrony
pools: [worker]
storage:
  files:
    - path: /etc/chrony.conf
      contents:
        inline: |
          pool time.example.com iburst
          makestep 1.0 3
          rtcsync
