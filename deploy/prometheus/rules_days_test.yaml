# The cases of rules_test.yaml that take days, in longer strides.
rule_files: [rules.yaml]
evaluation_interval: 4m
tests:
  - name: PoolHeld
    interval: 4m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_leader{job="f", instance="b"}', values: _x360 0}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x360 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x362 1x1}
      - {series: 'lockstep_pool_waiting{job="f", instance="a", pool="p", reason="Paused"}', values: 1x360 stale}
      - {series: 'lockstep_pool_waiting{job="f", instance="b", pool="p", reason="Paused"}', values: _x362 1 stale}
      - {series: 'up{job="f", instance="a"}', values: 1x363}
    promql_expr_test:
      - {eval_time: 23h56m, expr: &firing 'sum without (alertstate) (ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 1d
        expr: *firing
        exp_samples: &PoolHeld
          - {labels: '{alertname="LockstepPoolHeld", severity="warning", job="f", pool="p"}', value: 1}
      - {eval_time: 1d4m, expr: *firing, exp_samples: *PoolHeld}
      - {eval_time: 1d8m, expr: *firing, exp_samples: *PoolHeld}
      - {eval_time: 1d12m, expr: *firing, exp_samples: []}

  - name: RolloutOverdue
    interval: 4m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: '1'}
      - {series: 'lockstep_leader{job="f", instance="b"}', values: _x2880 0}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1x2880 stale}
      - {series: 'lockstep_revision{job="f", instance="b"}', values: _x2882 1x1}
      - {series: 'lockstep_pool_waiting{job="f", instance="a", pool="p", reason="OutsideWindow"}', values: 1x2880 stale}
      - {series: 'lockstep_pool_waiting{job="f", instance="b", pool="p", reason="OutsideWindow"}', values: _x2882 1 stale}
      - {series: 'up{job="f", instance="a"}', values: 1x2883}
    promql_expr_test:
      - {eval_time: 7d23h56m, expr: *firing, exp_samples: []}
      - eval_time: 8d
        expr: *firing
        exp_samples: &RolloutOverdue
          - {labels: '{alertname="LockstepRolloutOverdue", severity="warning", job="f", pool="p"}', value: 1}
      - {eval_time: 8d4m, expr: *firing, exp_samples: *RolloutOverdue}
      - {eval_time: 8d8m, expr: *firing, exp_samples: *RolloutOverdue}
      - {eval_time: 8d12m, expr: *firing, exp_samples: []}

  - name: NoLeader lasts while the fleet has targets
    interval: 4m
    input_series:
      - {series: 'up{job="f", instance="a"}', values: 1 0x720}
      - {series: 'lockstep_leader{job="f", instance="a"}', values: 1 stale}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1 stale}
    promql_expr_test:
      - eval_time: 2d
        expr: *firing
        exp_samples: &NoLeader
          - {labels: '{alertname="LockstepNoLeader", severity="critical", job="f"}', value: 1}
          - {labels: '{alertname="LockstepServerDown", severity="warning", job="f", instance="a"}', value: 1}

  - name: NoLeader lasts for a day once it has none
    interval: 4m
    input_series:
      - {series: 'lockstep_leader{job="f", instance="a"}', values: 1 stale}
      - {series: 'lockstep_revision{job="f", instance="a"}', values: 1 stale}
      - {series: 'lockstep_leader{job="g", instance="b"}', values: 1x365}
      - {series: 'lockstep_revision{job="g", instance="b"}', values: 1x365}
    promql_expr_test:
      - eval_time: 8m
        expr: *firing
        exp_samples: &NoLeaderToo
          - {labels: '{alertname="LockstepNoLeader", severity="critical", job="f"}', value: 1}
      - {eval_time: 23h56m, expr: *firing, exp_samples: *NoLeaderToo}
      - {eval_time: 1d4m, expr: *firing, exp_samples: []}
