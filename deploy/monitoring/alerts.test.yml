# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy pipeline raises nothing
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", pipeline="news", tags="true"}', values: 1x60}
      - {series: 'spanstream_pipeline_info{job="a", instance="1", pipeline="news", tags="false"}', values: 1x60}
      - {series: 'spanstream_pipeline_info{job="a", instance="2", pipeline="news", tags="false"}', values: 1x60}
      - {series: 'spanstream_ready{job="a", part="tagger"}', values: 1x60}
      - {series: 'spanstream_results_total{job="a"}', values: 0+6000x60}
      - {series: 'spanstream_dead_letters_total{job="a", role="tagger"}', values: 0+1x60}
      - {series: 'spanstream_lag_records{job="a", role="tagger", topic="t"}', values: 900000-6000x60}
      - {series: 'spanstream_trainer_active{job="a", instance="1"}', values: 0x60}
      - {series: 'spanstream_trainer_active{job="a", instance="2"}', values: 1x60}
      - {series: 'spanstream_answers_total{job="a", outcome="accepted"}', values: 0+9x60}
      - {series: 'spanstream_answers_total{job="a", outcome="rejected"}', values: 0+1x60}
      - {series: 'spanstream_rollbacks_total{job="a"}', values: 2x60}
      - {series: 'spanstream_users{job="a", trust="full"}', values: 5x60}
      - {series: 'spanstream_users{job="a", trust="reduced"}', values: 1x60}
      - {series: 'spanstream_users{job="a", trust="none"}', values: 0x60}
      - {series: 'spanstream_users{job="a", trust="set_aside"}', values: 1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}
  - name: a sick one raises all but Down
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", pipeline="news", tags="true"}', values: 1x60}
      - {series: 'spanstream_ready{job="a", part="tagger"}', values: 0x60}
      - {series: 'spanstream_store_unreadable{job="a", store="models"}', values: 1x60}
      - {series: 'spanstream_results_total{job="a"}', values: 5x60}
      - {series: 'spanstream_dead_letters_total{job="a", role="tagger"}', values: 0+9x60}
      - {series: 'spanstream_lag_records{job="a", role="tagger", topic="t"}', values: 0+6000x60}
      - {series: 'spanstream_restarts_total{job="a", role="archiver"}', values: 0+1x60}
      - {series: 'spanstream_list_broken{job="a", source="files"}', values: 1x60}
      - {series: 'spanstream_model_load_failures_total{job="a"}', values: 0+1x60}
      - {series: 'spanstream_trainer_active{job="a"}', values: 0x60}
      - {series: 'spanstream_joins_missed_total{job="a"}', values: 0+1x60}
      - {series: 'spanstream_answers_total{job="a", outcome="accepted"}', values: 0x60}
      - {series: 'spanstream_answers_total{job="a", outcome="rejected"}', values: 0+9x60}
      - {series: 'spanstream_rollbacks_total{job="a"}', values: 0+1x60}
      - {series: 'spanstream_users{job="a", trust="none"}', values: 1x60}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 60m, exp_samples: [{value: 13}]}
      - {expr: 'ALERTS{alertname="SpanstreamDown"}', eval_time: 60m, exp_samples: []}
  - name: silence raises Down
    interval: 1m
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing", alertname="SpanstreamDown"})', eval_time: 9m, exp_samples: [{value: 1}]}
  - name: in one job, a pipeline hides neither another's missing taggers nor its missing trainer
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", instance="1", pipeline="news", tags="true"}', values: 1x60}
      - {series: 'spanstream_pipeline_info{job="a", instance="2", pipeline="hr", tags="true"}', values: 1x10}
      - {series: 'spanstream_pipeline_info{job="a", instance="3", pipeline="hr", tags="false"}', values: 1x60}
      - {series: 'spanstream_trainer_active{job="a", instance="1"}', values: 1x60}
      - {series: 'spanstream_trainer_active{job="a", instance="3"}', values: 0x60}
    promql_expr_test:
      - expr: 'count by (alertname, pipeline) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SpanstreamDown", pipeline="hr"}', value: 1}
          - {labels: '{alertname="SpanstreamNoTrainer", pipeline="hr"}', value: 1}
  - name: one rollback is raised at once and for an hour, and a restart is none
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", pipeline="news", tags="true"}', values: 1x100}
      - {series: 'spanstream_rollbacks_total{job="a"}', values: 0x9 1x70 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SpanstreamRolledBack"}', eval_time: 9m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing", alertname="SpanstreamRolledBack"})', eval_time: 10m, exp_samples: [{value: 1}]}
      - {expr: 'count(ALERTS{alertstate="firing", alertname="SpanstreamRolledBack"})', eval_time: 65m, exp_samples: [{value: 1}]}
      - {expr: 'ALERTS{alertname="SpanstreamRolledBack"}', eval_time: 90m, exp_samples: []}
  - name: a user with no trust is raised until set aside, whatever a standby reports
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", instance="1", pipeline="news", tags="true"}', values: 1x40}
      - {series: 'spanstream_pipeline_info{job="a", instance="2", pipeline="news", tags="true"}', values: 1x40}
      - {series: 'spanstream_users{job="a", instance="1", trust="none"}', values: 0x40}
      - {series: 'spanstream_users{job="a", instance="2", trust="none"}', values: 1x19 0x20}
      - {series: 'spanstream_users{job="a", instance="2", trust="set_aside"}', values: 0x19 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing", alertname="SpanstreamUserDistrusted"})', eval_time: 10m, exp_samples: [{value: 1}]}
      - {expr: 'ALERTS{alertname="SpanstreamUserDistrusted"}', eval_time: 21m, exp_samples: []}
  - name: a common type that vanishes is raised, also across a restart, but not a rare one or a quiet topic
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", instance="1", pipeline="news", tags="true"}', values: 1x180}
      - {series: 'spanstream_results_total{job="a", instance="1"}', values: 0+10x180}
      - {series: 'spanstream_entities_by_type_total{job="a", instance="1", type="PER"}', values: 0+5x180}
      - {series: 'spanstream_entities_by_type_total{job="a", instance="1", type="LOC"}', values: 0+5x180}
      - {series: 'spanstream_entities_by_type_total{job="a", instance="1", type="SHIP"}', values: 1x90 9x89}
      - {series: 'spanstream_pipeline_info{job="a", instance="2", pipeline="news", tags="true"}', values: _x180 1x120}
      - {series: 'spanstream_results_total{job="a", instance="2"}', values: _x180 0+10x120}
      - {series: 'spanstream_entities_by_type_total{job="a", instance="2", type="PER"}', values: _x180 0+5x120}
      - {series: 'spanstream_pipeline_info{job="a", instance="3", pipeline="hr", tags="true"}', values: 1x300}
      - {series: 'spanstream_results_total{job="a", instance="3"}', values: 0+10x180 1800x120}
      - {series: 'spanstream_entities_by_type_total{job="a", instance="3", type="PER"}', values: 0+5x180 900x120}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SpanstreamTypeVanished"}', eval_time: 220m, exp_samples: []}
      - expr: 'count by (pipeline, type) (ALERTS{alertstate="firing", alertname="SpanstreamTypeVanished"})'
        eval_time: 270m
        exp_samples: [{labels: '{pipeline="news", type="LOC"}', value: 1}]
  - name: a lasting overload is raised with the cores of all taggers, and a burst is not
    interval: 1m
    input_series:
      - {series: 'spanstream_pipeline_info{job="a", instance="1", pipeline="news", tags="true"}', values: 1x60}
      - {series: 'spanstream_pipeline_info{job="a", instance="2", pipeline="news", tags="true"}', values: 1x60}
      - {series: 'spanstream_overloaded{job="a", instance="1"}', values: 0x9 1x2 0x17 1x30}
      - {series: 'spanstream_overloaded{job="a", instance="2"}', values: 0x60}
      - {series: 'spanstream_cores_needed{job="a", instance="1"}', values: 9x60}
      - {series: 'spanstream_cores_needed{job="a", instance="2"}', values: 1x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SpanstreamOverloaded"}', eval_time: 14m, exp_samples: []}
    alert_rule_test:
      - eval_time: 50m
        alertname: SpanstreamOverloaded
        exp_alerts:
          - exp_labels: {job: a, pipeline: news, severity: warning}
            exp_annotations:
              summary: The input is too fast for the best model, which needs 10 cores in all.
              description: >-
                Taggers lag, or use a cheaper one, or the list alone, as spanstream_quality_info says. Add cores or processes,
                and then `spanstream backfill` tags those texts again.
