# promtool test rules deploy/prometheus/*_test.yaml
#
# Each check lists every alert that fires, so a case also shows that no other does. Servers are a and b, and jobs are f and g.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  # An alert on the fleet is quiet, and fires a minute later. It goes on through two minutes with no leader, and under the next
  # leader. It resolves at the first scrape without its cause.
  - name: DrainFailing
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x11 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x14 1x9}
      - {series: 'lockstep_node_drain_failing{job="f", instance="a", pool="p", node="n"}', values: 1x11 stale}
      - {series: 'lockstep_node_drain_failing{job="f", instance="b", pool="p", node="n"}', values: _x14 1 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: &firing 'sum without (alertstate) (ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples: &DrainFailing
          - {labels: '{alertname="LockstepDrainFailing", severity="warning", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 13m, expr: *firing, exp_samples: *DrainFailing}
      - {eval_time: 14m, expr: *firing, exp_samples: *DrainFailing}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: UndrainFailing
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x11 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x14 1x9}
      - {series: 'lockstep_node_undrain_failing{job="f", instance="a", pool="p", node="n"}', values: 1x11 stale}
      - {series: 'lockstep_node_undrain_failing{job="f", instance="b", pool="p", node="n"}', values: _x14 1 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples: &UndrainFailing
          - {labels: '{alertname="LockstepUndrainFailing", severity="critical", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 13m, expr: *firing, exp_samples: *UndrainFailing}
      - {eval_time: 14m, expr: *firing, exp_samples: *UndrainFailing}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: RollbackFailing
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x6 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x9 1x9}
      - {series: 'lockstep_node_rollback_failing{job="f", instance="a", pool="p", node="n"}', values: 1x6 stale}
      - {series: 'lockstep_node_rollback_failing{job="f", instance="b", pool="p", node="n"}', values: _x9 1 stale}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples: &RollbackFailing
          - {labels: '{alertname="LockstepRollbackFailing", severity="critical", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 8m, expr: *firing, exp_samples: *RollbackFailing}
      - {eval_time: 9m, expr: *firing, exp_samples: *RollbackFailing}
      - {eval_time: 10m, expr: *firing, exp_samples: []}

  - name: TwoMachines
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x6 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x9 1x9}
      - {series: 'lockstep_node_two_machines{job="f", instance="a", pool="p", node="n"}', values: 1x6 stale}
      - {series: 'lockstep_node_two_machines{job="f", instance="b", pool="p", node="n"}', values: _x9 1 stale}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples: &TwoMachines
          - {labels: '{alertname="LockstepTwoMachines", severity="critical", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 8m, expr: *firing, exp_samples: *TwoMachines}
      - {eval_time: 9m, expr: *firing, exp_samples: *TwoMachines}
      - {eval_time: 10m, expr: *firing, exp_samples: []}

  - name: NodeSlowToStage
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x34 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x37 1x9}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="n", phase="Drained"}', values: 0x34 stale}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="b", pool="p", node="n", phase="Drained"}', values: _x37 0 stale}
    promql_expr_test:
      - {eval_time: 32m, expr: *firing, exp_samples: []}
      - eval_time: 33m
        expr: *firing
        exp_samples: &NodeSlowToStage
          - {labels: '{alertname="LockstepNodeSlowToStage", severity="warning", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 36m, expr: *firing, exp_samples: *NodeSlowToStage}
      - {eval_time: 37m, expr: *firing, exp_samples: *NodeSlowToStage}
      - {eval_time: 38m, expr: *firing, exp_samples: []}

  - name: NodeNotBack
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x22 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x25 1x9}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="n", phase="Rebooting"}', values: 0x22 stale}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="b", pool="p", node="n", phase="Rebooting"}', values: _x25 0 stale}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples: &NodeNotBack
          - {labels: '{alertname="LockstepNodeNotBack", severity="critical", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 24m, expr: *firing, exp_samples: *NodeNotBack}
      - {eval_time: 25m, expr: *firing, exp_samples: *NodeNotBack}
      - {eval_time: 26m, expr: *firing, exp_samples: []}

  - name: NodeStuck
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x34 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x37 1x9}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="n", phase="Staged"}', values: 0x34 stale}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="b", pool="p", node="n", phase="Staged"}', values: _x37 0 stale}
    promql_expr_test:
      - {eval_time: 32m, expr: *firing, exp_samples: []}
      - eval_time: 33m
        expr: *firing
        exp_samples: &NodeStuck
          - {labels: '{alertname="LockstepNodeStuck", severity="warning", job="f", pool="p", node="n"}', value: 1}
      - {eval_time: 36m, expr: *firing, exp_samples: *NodeStuck}
      - {eval_time: 37m, expr: *firing, exp_samples: *NodeStuck}
      - {eval_time: 38m, expr: *firing, exp_samples: []}

  - name: PoolHalted
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x3 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x6 1x9}
      - {series: 'lockstep_pool_halted{job="f", instance="a", pool="p"}', values: 1x3 stale}
      - {series: 'lockstep_pool_halted{job="f", instance="b", pool="p"}', values: _x6 1 0}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing, exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples: &PoolHalted
          - {labels: '{alertname="LockstepPoolHalted", severity="critical", job="f", pool="p"}', value: 1}
      - {eval_time: 5m, expr: *firing, exp_samples: *PoolHalted}
      - {eval_time: 6m, expr: *firing, exp_samples: *PoolHalted}
      - {eval_time: 7m, expr: *firing, exp_samples: []}

  - name: PoolStalled
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x61 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x64 1x9}
      - {series: 'lockstep_pool_waiting{job="f", instance="a", pool="p", reason="NodesOffline"}', values: 1x61 stale}
      - {series: 'lockstep_pool_waiting{job="f", instance="b", pool="p", reason="NodesOffline"}', values: _x64 1 stale}
    promql_expr_test:
      - {eval_time: 59m, expr: *firing, exp_samples: []}
      - eval_time: 1h
        expr: *firing
        exp_samples: &PoolStalled
          - {labels: '{alertname="LockstepPoolStalled", severity="warning", job="f", pool="p"}', value: 1}
      - {eval_time: 1h3m, expr: *firing, exp_samples: *PoolStalled}
      - {eval_time: 1h4m, expr: *firing, exp_samples: *PoolStalled}
      - {eval_time: 1h5m, expr: *firing, exp_samples: []}

  - name: NodesBlocked
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x16 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x19 1x9}
      - {series: 'lockstep_pool_blocked_nodes{job="f", instance="a", pool="p"}', values: 500x16 stale}
      - {series: 'lockstep_pool_blocked_nodes{job="f", instance="b", pool="p"}', values: _x19 500 0}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples: &NodesBlocked
          - {labels: '{alertname="LockstepNodesBlocked", severity="warning", job="f", pool="p"}', value: 1}
      - {eval_time: 18m, expr: *firing, exp_samples: *NodesBlocked}
      - {eval_time: 19m, expr: *firing, exp_samples: *NodesBlocked}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: NodesDrifted
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x31 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x34 1x9}
      - {series: 'lockstep_pool_drifted_nodes{job="f", instance="a", pool="p"}', values: 3x31 stale}
      - {series: 'lockstep_pool_drifted_nodes{job="f", instance="b", pool="p"}', values: _x34 3 0}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples: &NodesDrifted
          - {labels: '{alertname="LockstepNodesDrifted", severity="warning", job="f", pool="p"}', value: 1}
      - {eval_time: 33m, expr: *firing, exp_samples: *NodesDrifted}
      - {eval_time: 34m, expr: *firing, exp_samples: *NodesDrifted}
      - {eval_time: 35m, expr: *firing, exp_samples: []}

  - name: NotificationsUndelivered
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x12 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x15 1x9}
      - {series: 'lockstep_notifications_oldest_time_seconds{job="f", instance="a", receiver="r"}', values: 0x12 stale}
      - {series: 'lockstep_notifications_oldest_time_seconds{job="f", instance="b", receiver="r"}', values: _x15 0 stale}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples: &NotificationsUndelivered
          - {labels: '{alertname="LockstepNotificationsUndelivered", severity="warning", job="f", receiver="r"}', value: 1}
      - {eval_time: 14m, expr: *firing, exp_samples: *NotificationsUndelivered}
      - {eval_time: 15m, expr: *firing, exp_samples: *NotificationsUndelivered}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: BackupOld
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x61 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x64 1x9}
      - {series: 'lockstep_backup_time_seconds{job="f", instance="a"}', values: -259200x61 stale}
      - {series: 'lockstep_backup_time_seconds{job="f", instance="b"}', values: _x64 -259200 3900}
    promql_expr_test:
      - {eval_time: 59m, expr: *firing, exp_samples: []}
      - eval_time: 1h
        expr: *firing
        exp_samples: &BackupOld
          - {labels: '{alertname="LockstepBackupOld", severity="warning", job="f"}', value: 1}
      - {eval_time: 1h3m, expr: *firing, exp_samples: *BackupOld}
      - {eval_time: 1h4m, expr: *firing, exp_samples: *BackupOld}
      - {eval_time: 1h5m, expr: *firing, exp_samples: []}

  - name: UserExpiring
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x3 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x6 1x9}
      - {series: 'lockstep_user_expiry_time_seconds{job="f", instance="a", user="u"}', values: 1209690x3 stale}
      - {series: 'lockstep_user_expiry_time_seconds{job="f", instance="b", user="u"}', values: _x6 1209690 31536000}
      - {series: 'lockstep_user_start_time_seconds{job="f", instance="a", user="u"}', values: -25920000x3 stale}
      - {series: 'lockstep_user_start_time_seconds{job="f", instance="b", user="u"}', values: _x6 -25920000 0}
      - {series: 'lockstep_user_expiry_time_seconds{job="f", instance="a", user="guest"}', values: 86400x3 stale}
      - {series: 'lockstep_user_expiry_time_seconds{job="f", instance="b", user="guest"}', values: _x6 86400 86400}
      - {series: 'lockstep_user_start_time_seconds{job="f", instance="a", user="guest"}', values: 0x3 stale}
      - {series: 'lockstep_user_start_time_seconds{job="f", instance="b", user="guest"}', values: _x6 0 0}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing, exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples: &UserExpiring
          - {labels: '{alertname="LockstepUserExpiring", severity="warning", job="f", user="u"}', value: 1}
      - {eval_time: 5m, expr: *firing, exp_samples: *UserExpiring}
      - {eval_time: 6m, expr: *firing, exp_samples: *UserExpiring}
      - {eval_time: 7m, expr: *firing, exp_samples: []}

  - name: a gap and an overlap neither restart the wait nor double the alert
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x3 stale _x6 1x9}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x6 1x6 stale}
      - {series: 'lockstep_node_drain_failing{job="f", instance="a", pool="p", node="n"}', values: 1x3 stale _x6 1x9}
      - {series: 'lockstep_node_drain_failing{job="f", instance="b", pool="p", node="n"}', values: _x6 1x6 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: *DrainFailing}
      - {eval_time: 12m, expr: *firing, exp_samples: *DrainFailing}
      - {eval_time: 13m, expr: *firing, exp_samples: *DrainFailing}
    alert_rule_test:
      - eval_time: 12m
        alertname: LockstepDrainFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: f, pool: p, node: "n"}
            exp_annotations:
              summary: n cannot drain, and holds up pool p. Run `lockstep get nodes n` for the hook or pod at fault.
              runbook_url: https://github.com/lockstep-fleet/lockstep/blob/main/docs/troubleshoot.md#lockstepdrainfailing

  - name: a gap does not bring back an alert that had just resolved
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x21 stale}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="n", phase="Rebooting"}', values: -600x20 stale}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: *NodeNotBack}
      - {eval_time: 21m, expr: *firing, exp_samples: []}
      - {eval_time: 23m, expr: *firing, exp_samples: []}

  - name: a slow node that says why has one alert
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x40}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="n", phase="Granted"}', values: 0x40}
      - {series: 'lockstep_node_drain_failing{job="f", instance="a", pool="p", node="n"}', values: 1x40}
      - {series: 'lockstep_node_phase_start_time_seconds{job="f", instance="a", pool="p", node="o", phase="Verified"}', values: 0x40}
      - {series: 'lockstep_node_undrain_failing{job="f", instance="a", pool="p", node="o"}', values: 1x40}
    promql_expr_test:
      - eval_time: 40m
        expr: *firing
        exp_samples: &DrainFailingToo
          - {labels: '{alertname="LockstepDrainFailing", severity="warning", job="f", pool="p", node="n"}', value: 1}
          - {labels: '{alertname="LockstepUndrainFailing", severity="critical", job="f", pool="p", node="o"}', value: 1}

  - name: two fleets stay apart
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x11 stale}
      - {series: 'lockstep_node_drain_failing{job="f", instance="a", pool="p", node="n"}', values: 1x11 stale}
      - {series: 'lockstep_leader{job="g", instance="b"}', values: '1'}
      - {series: 'lockstep_revision{job="g", instance="b"}', values: 1x20}
      - {series: 'lockstep_node_drain_failing{job="g", instance="b", pool="p", node="n"}', values: 1x12 stale}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: &DrainFailingTooToo
          - {labels: '{alertname="LockstepDrainFailing", severity="warning", job="f", pool="p", node="n"}', value: 1}
          - {labels: '{alertname="LockstepDrainFailing", severity="warning", job="g", pool="p", node="n"}', value: 1}
      - {eval_time: 13m, expr: *firing, exp_samples: *DrainFailing}
      - eval_time: 15m
        expr: *firing
        exp_samples: &DrainFailingTooTooToo
          - {labels: '{alertname="LockstepDrainFailing", severity="warning", job="f", pool="p", node="n"}', value: 1}
          - {labels: '{alertname="LockstepNoLeader", severity="critical", job="f"}', value: 1}

  - name: NoLeader, while the servers run
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: 1x4 0x9 1}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x4 stale _x9 1}
    promql_expr_test:
      - {eval_time: 7m, expr: *firing, exp_samples: []}
      - eval_time: 8m
        expr: *firing
        exp_samples: &NoLeader
          - {labels: '{alertname="LockstepNoLeader", severity="critical", job="f"}', value: 1}
      - {eval_time: 14m, expr: *firing, exp_samples: *NoLeader}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: NoLeader and ServerDown, while every server is down
    interval: 1m
    input_series:
      - {series: 'up{job="f", instance="a"}', values: 1 0x10 1}
      - {series: 'lockstep_leader{job="f", instance="a"}', values: 1 stale _x10 1}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1 stale _x10 1}
      - {series: 'up{job="other", instance="c"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - {eval_time: 4m, expr: *firing, exp_samples: *NoLeader}
      - {eval_time: 10m, expr: *firing, exp_samples: *NoLeader}
      - eval_time: 11m
        expr: *firing
        exp_samples: &NoLeaderToo
          - {labels: '{alertname="LockstepNoLeader", severity="critical", job="f"}', value: 1}
          - {labels: '{alertname="LockstepServerDown", severity="warning", job="f", instance="a"}', value: 1}
      - {eval_time: 12m, expr: *firing, exp_samples: []}

  - name: NoLeader, until the first server is scraped
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: _x5 1}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: _x5 1}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 3m
        expr: *firing
        exp_samples: &NoLeaderTooToo
          - {labels: '{alertname="LockstepNoLeader", severity="critical"}', value: 1}
      - {eval_time: 5m, expr: *firing, exp_samples: []}

  - name: ServerDown, for one that cannot read etcd
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x20}
      - {series: 'lockstep_store_up{job="f", instance="b"}', values: 0x10 1}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples: &ServerDown
          - {labels: '{alertname="LockstepServerDown", severity="warning", job="f", instance="b"}', value: 1}
      - {eval_time: 11m, expr: *firing, exp_samples: []}

  - name: EtcdNearQuota and EtcdFull, once for all servers
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x60}
      - {series: 'lockstep_store_used_bytes{job="f", instance="a"}', values: 69x4 75x19 85x14 50x20}
      - {series: 'lockstep_store_quota_bytes{job="f", instance="a"}', values: 100x60}
      - {series: 'lockstep_store_used_bytes{job="f", instance="b"}', values: 69x4 75x4 stale}
      - {series: 'lockstep_store_quota_bytes{job="f", instance="b"}', values: 100x9 stale}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples: &EtcdNearQuota
          - {labels: '{alertname="LockstepEtcdNearQuota", severity="warning", job="f"}', value: 1}
      - {eval_time: 34m, expr: *firing, exp_samples: *EtcdNearQuota}
      - eval_time: 35m
        expr: *firing
        exp_samples: &EtcdNearQuotaToo
          - {labels: '{alertname="LockstepEtcdNearQuota", severity="warning", job="f"}', value: 1}
          - {labels: '{alertname="LockstepEtcdFull", severity="critical", job="f"}', value: 1}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: EtcdReadOnly, once for all servers, and with no known quota
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x20}
      - {series: 'lockstep_store_used_bytes{job="f", instance="a"}', values: 100x20}
      - {series: 'lockstep_store_full{job="f", instance="a"}', values: 0x1 1x7 0x10}
      - {series: 'lockstep_store_full{job="f", instance="b"}', values: 0x1 1x7 0x10}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LockstepEtcdReadOnly", severity="critical", job="f"}', value: 1}
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  # Neither a fresh certificate for one day, nor a CA with one year of twenty left, is about to expire.
  - name: CertificateExpiring
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x30}
      - {series: 'lockstep_certificate_start_time_seconds{job="f", instance="a", certificate="etcd-client"}', values: -29376000x15 0x10}
      - {series: 'lockstep_certificate_expiry_time_seconds{job="f", instance="a", certificate="etcd-client"}', values: 2160000x15 31536000x10}
      - {series: 'lockstep_certificate_start_time_seconds{job="f", instance="b", certificate="etcd-client"}', values: 0x30}
      - {series: 'lockstep_certificate_expiry_time_seconds{job="f", instance="b", certificate="etcd-client"}', values: 86400x30}
      - {series: 'lockstep_certificate_start_time_seconds{job="f", instance="a", certificate="ca"}', values: -599184000x30}
      - {series: 'lockstep_certificate_expiry_time_seconds{job="f", instance="a", certificate="ca"}', values: 31536000x30}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples: &CertificateExpiring
          - {labels: '{alertname="LockstepCertificateExpiring", severity="warning", job="f", certificate="etcd-client"}', value: 1}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: CertificateExpiring, for one that cannot be read
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x30}
      - {series: 'lockstep_certificate_start_time_seconds{job="f", instance="a", certificate="etcd-client"}', values: 0x30}
      - {series: 'lockstep_certificate_expiry_time_seconds{job="f", instance="a", certificate="etcd-client"}', values: 0x16 86400x10}
    promql_expr_test:
      - {eval_time: 16m, expr: *firing, exp_samples: *CertificateExpiring}
      - {eval_time: 17m, expr: *firing, exp_samples: []}
