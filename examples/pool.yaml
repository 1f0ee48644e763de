# A pool of its own for databases, which take long to drain and to warm up.
#
#   lockstep apply -f examples/pool.yaml
#   lockstep node label db-1 node-role.kubernetes.io/database=
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: database
spec:
  # All that the workers have, and then the configs with the role database, which win.
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [worker, database]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/database: ""
  maxUnavailable: 1 # Or a share of the pool, such as "10%".
  rollout:
    drainTimeout: 2h # How long failing drain hooks are retried.
    healthTimeout: 10m # How long health hooks may fail after the update before the node rolls back.
    confirmTimeout: 15m # How long an updated node may be out of reach before it rolls back.
