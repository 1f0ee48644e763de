# Alerts for Lockstep; see docs/reference/metrics.md. Each Prometheus job is one fleet.
#
# Only the leader reports the fleet, so its series change their instance at a handover. `max by` drops the instance, and with it
# any overlap. In the gap between two leaders, the `or ALERTS` line keeps an alert as it was: silence is not a recovery, and
# `for` does not start again. Once a leader reports, its word alone counts. If you rename an alert, rename it in that line too.
groups:
  - name: lockstep
    rules:
      # A job is a fleet from a server's first answer. It stays one while it has targets, or for a day after the last answer.
      - record: job:lockstep_fleet:known
        expr: |
          group by (job) (last_over_time(lockstep_leader[1d]))
          or job:lockstep_fleet:known and on (job) up

      - alert: LockstepDrainFailing
        expr: |
          max by (job, pool, node) (lockstep_node_drain_failing) == 1
          or max by (job, pool, node) (ALERTS{alertname="LockstepDrainFailing"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} cannot drain, and holds up pool {{ $labels.pool }}. Run `lockstep get nodes {{ $labels.node }}`
            for the hook or pod at fault.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepdrainfailing

      - alert: LockstepUndrainFailing
        expr: |
          max by (job, pool, node) (lockstep_node_undrain_failing) == 1
          or max by (job, pool, node) (ALERTS{alertname="LockstepUndrainFailing"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} cannot return to service. Run `lockstep get nodes {{ $labels.node }}`, and mend its undrain
            hook or its kubelet.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepundrainfailing

      - alert: LockstepRollbackFailing
        expr: |
          max by (job, pool, node) (lockstep_node_rollback_failing) == 1
          or max by (job, pool, node) (ALERTS{alertname="LockstepRollbackFailing"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} cannot put its old config back. Run `lockstep get nodes {{ $labels.node }}`, and clear what is
            in the way on the machine.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteprollbackfailing

      - alert: LockstepTwoMachines
        expr: |
          max by (job, pool, node) (lockstep_node_two_machines) == 1
          or max by (job, pool, node) (ALERTS{alertname="LockstepTwoMachines"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Two machines have the identity of {{ $labels.node }}, and neither is updated. Run `lockstep get nodes
            {{ $labels.node }}`, and stop the copy.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteptwomachines

      - alert: LockstepNodeSlowToStage
        expr: |
          time() - max by (job, pool, node) (lockstep_node_phase_start_time_seconds{phase=~"Granted|Drained"}) > 30 * 60
            unless on (job, node) lockstep_node_drain_failing == 1
          or max by (job, pool, node) (ALERTS{alertname="LockstepNodeSlowToStage"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} has been draining or staging for over 30 minutes. Run `lockstep get nodes {{ $labels.node }}`,
            and read its daemon's log.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnodeslowtostage

      - alert: LockstepNodeNotBack
        expr: |
          time() - max by (job, pool, node) (lockstep_node_phase_start_time_seconds{phase="Rebooting"}) > 20 * 60
          or max by (job, pool, node) (ALERTS{alertname="LockstepNodeNotBack"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} is not back 20 minutes after its reboot. Look at its console; if it is lost, run `lockstep node
            release {{ $labels.node }}`.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnodenotback

      - alert: LockstepNodeStuck
        expr: |
          time() - max by (job, pool, node) (lockstep_node_phase_start_time_seconds{phase!~"Granted|Drained|Rebooting"}) > 30 * 60
            unless on (job, node) (lockstep_node_undrain_failing == 1 or lockstep_node_rollback_failing == 1)
          or max by (job, pool, node) (ALERTS{alertname="LockstepNodeStuck"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} has held its slot in one phase for over 30 minutes. Run `lockstep get nodes
            {{ $labels.node }}`, and read its daemon's log.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnodestuck

      - alert: LockstepPoolHalted
        expr: |
          max by (job, pool) (lockstep_pool_halted) == 1
          or max by (job, pool) (ALERTS{alertname="LockstepPoolHalted"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Nodes of pool {{ $labels.pool }} failed, and its rollout has halted. Run `lockstep rollout status
            {{ $labels.pool }}`, then fix or undo the change.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteppoolhalted

      - alert: LockstepPoolStalled
        expr: |
          max by (job, pool) (lockstep_pool_waiting{reason=~"NodesOffline|NodesNotReady|NodesUnhealthy|WaitingForNodes|Retrying"})
          or max by (job, pool) (ALERTS{alertname="LockstepPoolStalled"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has waited for some of its nodes for an hour. Run `lockstep rollout status
            {{ $labels.pool }}`, and mend or hold them.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteppoolstalled

      # Soaks, windows and earlier pools end by themselves, and are left to the next alert.
      - alert: LockstepPoolHeld
        expr: |
          max by (job, pool) (lockstep_pool_waiting{reason!~"Halted|Soaking|OutsideWindow|WaitingForPools"})
          or max by (job, pool) (ALERTS{alertname="LockstepPoolHeld"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has had a change to roll out for a day, and waits for a person. Run `lockstep rollout
            status {{ $labels.pool }}` for the command that moves it on.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteppoolheld

      # Every window opens once a week.
      - alert: LockstepRolloutOverdue
        expr: |
          max by (job, pool) (lockstep_pool_waiting{reason!="Halted"})
          or max by (job, pool) (ALERTS{alertname="LockstepRolloutOverdue"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 8d
        labels: {severity: warning}
        annotations:
          summary: >-
            No node of pool {{ $labels.pool }} has started its update in 8 days. Run `lockstep rollout status
            {{ $labels.pool }}`, and check its policy.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#locksteprolloutoverdue

      # One config can block every node, and one tool can change them all, so these two alert once a pool.
      - alert: LockstepNodesBlocked
        expr: |
          max by (job, pool) (lockstep_pool_blocked_nodes) > 0
          or max by (job, pool) (ALERTS{alertname="LockstepNodesBlocked"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Nodes of pool {{ $labels.pool }} cannot take their target. Run `lockstep get nodes --pool {{ $labels.pool }}`, and
            mend the machines or the config.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnodesblocked

      - alert: LockstepNodesDrifted
        expr: |
          max by (job, pool) (lockstep_pool_drifted_nodes) > 0
          or max by (job, pool) (ALERTS{alertname="LockstepNodesDrifted"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Managed files on nodes of pool {{ $labels.pool }} were changed by other means. Run `lockstep get nodes --pool
            {{ $labels.pool }}`, and put them back or into a config.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnodesdrifted

      # The second line is for a Prometheus that knows no server at all.
      - alert: LockstepNoLeader
        expr: |
          job:lockstep_fleet:known unless on (job) lockstep_revision
          or absent(job:lockstep_fleet:known)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            No Lockstep server reports that it leads, so no rollout moves and no other alert is current. Check the servers and
            etcd.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnoleader

      - alert: LockstepServerDown
        expr: |
          max by (job, instance) (up == 0 and on (job) job:lockstep_fleet:known or lockstep_store_up == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The server {{ $labels.instance }} is down, or cannot read etcd. Check its /readyz and its log.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepserverdown

      # Every server reports these, and the range outlasts a restart of the only one.
      - alert: LockstepEtcdNearQuota
        expr: |
          max by (job) (max_over_time(lockstep_store_used_bytes[5m]) / max_over_time(lockstep_store_quota_bytes[5m])) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            etcd is over 70% of its quota, and applies are refused at 80%. Delete large configs, or raise the quota.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepetcdnearquota

      - alert: LockstepEtcdFull
        expr: |
          max by (job) (max_over_time(lockstep_store_used_bytes[5m]) / max_over_time(lockstep_store_quota_bytes[5m])) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            etcd is over 80% of its quota, so applies are refused, and at 100% all rollouts stop. Delete large configs, or
            raise the quota.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepetcdfull

      # etcd goes by the size of its file, so this can fire although little of it holds data.
      - alert: LockstepEtcdReadOnly
        expr: |
          max by (job) (lockstep_store_full) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            etcd is full and takes no write, so all rollouts have stopped. Run `lockstep backup FILE`, and free it as the
            runbook says.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepetcdreadonly

      # The last tenth of its life, so that one which is renewed daily is quiet, but at most 180 days.
      - alert: LockstepCertificateExpiring
        expr: |
          max by (job, certificate) (
            last_over_time(lockstep_certificate_expiry_time_seconds[5m]) - time() < clamp_max(
              (last_over_time(lockstep_certificate_expiry_time_seconds[5m]) - last_over_time(lockstep_certificate_start_time_seconds[5m])) / 10,
              180 * 86400
            )
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate "{{ $labels.certificate }}" of a Lockstep server expires soon, or cannot be read. Replace it as
            the runbook says.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepcertificateexpiring

      # Access that was given for four weeks or less is meant to run out.
      - alert: LockstepUserExpiring
        expr: |
          max by (job, user) (
            lockstep_user_expiry_time_seconds - time() < 14 * 86400
            and lockstep_user_expiry_time_seconds - lockstep_user_start_time_seconds > 28 * 86400
          )
          or max by (job, user) (ALERTS{alertname="LockstepUserExpiring"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate of user {{ $labels.user }} expires within 14 days. Run `lockstep user create {{ $labels.user }}
            --replace`, or revoke them.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepuserexpiring

      - alert: LockstepNotificationsUndelivered
        expr: |
          time() - max by (job, receiver) (lockstep_notifications_oldest_time_seconds) > 10 * 60
          or max by (job, receiver) (ALERTS{alertname="LockstepNotificationsUndelivered"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        labels: {severity: warning}
        annotations:
          summary: >-
            A notification has waited for the receiver {{ $labels.receiver }} for over 10 minutes. Run `lockstep notify list`,
            which says why.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepnotificationsundelivered

      - alert: LockstepBackupOld
        expr: |
          time() - max by (job) (lockstep_backup_time_seconds) > 2 * 86400
          or max by (job) (ALERTS{alertname="LockstepBackupOld"})
            and on (job) job:lockstep_fleet:known unless on (job) lockstep_revision
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The fleet has had no backup in two days. Run `lockstep backup FILE`, and mend the job that should.
          runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepbackupold
