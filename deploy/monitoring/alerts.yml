# Prometheus rules. Those that sum over processes keep pipelines apart by the name in `spanstream_pipeline_info`.
groups:
  - name: spanstream
    rules:
      - alert: SpanstreamDown
        expr: |
          absent(spanstream_pipeline_info{tags="true"})
          or (group by (job, namespace, pipeline) (last_over_time(spanstream_pipeline_info{tags="true"}[6h]))
              unless group by (job, namespace, pipeline) (spanstream_pipeline_info{tags="true"}))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No tagger is reporting.
          description: Nothing is being tagged, or Prometheus cannot reach /metrics.
      - alert: SpanstreamNotReady
        expr: spanstream_ready{part!="shutdown"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for: {{ $labels.part }}."
          description: Its log has the cause, and `spanstream check` says how to mend it.
      - alert: SpanstreamFallingBehind
        expr: |
          max by (job, namespace, pipeline, role, topic) (
            spanstream_lag_records{role!="trainer"}
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 10000
          and max by (job, namespace, pipeline, role, topic) (
            deriv(spanstream_lag_records[15m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} is falling behind on {{ $labels.topic }}."
          description: Add processes, up to one for each partition.
      - alert: SpanstreamOverloaded
        expr: |
          sum by (job, namespace, pipeline) (
            spanstream_cores_needed * on (job, instance) group_left (pipeline) spanstream_pipeline_info)
          and max by (job, namespace, pipeline) (
            avg_over_time(spanstream_overloaded[10m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The input is too fast for the best model, which needs {{ printf "%.0f" $value }} cores in all.'
          description: >-
            Taggers lag, or use a cheaper one, or the list alone, as spanstream_quality_info says. Add cores or processes, and
            then `spanstream backfill` tags those texts again.
      - alert: SpanstreamStalled
        expr: |
          max by (job, namespace, pipeline) (
            min_over_time(spanstream_lag_records{role="tagger"}[10m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 100
          and sum by (job, namespace, pipeline) (
            increase(spanstream_results_total[10m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Input is waiting, and no result is being committed.
          description: Look at the taggers' logs, and at `spanstream dead-letters list`.
      - alert: SpanstreamDeadLetters
        expr: |
          sum by (job, namespace, pipeline) (
            rate(spanstream_dead_letters_total{role="tagger"}[10m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info)
          > 0.01 * sum by (job, namespace, pipeline) (
            rate(spanstream_results_total[10m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the input cannot be used.
          description: "`spanstream dead-letters list` has the reasons."
      - alert: SpanstreamRestarting
        expr: increase(spanstream_restarts_total[15m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} of {{ $labels.instance }} keeps starting again."
          description: A broker, a store or the schema registry is failing. Its log says which.
      - alert: SpanstreamListBroken
        expr: spanstream_list_broken > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "An edit of the knowledge base ({{ $labels.source }}) was refused."
          description: The last good rows are in use. The log has the place.
      - alert: SpanstreamTopicUnreadable
        expr: spanstream_topic_unreadable > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} cannot be read."
          description: Tagging goes on without its new names or corrections. `spanstream check` finds the cause.
      - alert: SpanstreamStoreUnreadable
        expr: spanstream_store_unreadable > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its {{ $labels.store }}."
          description: A running tagger keeps its model, and a role that starts waits. The log has the cause.
      - alert: SpanstreamModelUnloadable
        expr: increase(spanstream_model_load_failures_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the current model."
          description: It tags with the last good one. See `spanstream model rollback`.
      # Remove this one if you run no trainer.
      - alert: SpanstreamNoTrainer
        expr: |
          max by (job, namespace, pipeline) (
            spanstream_trainer_active
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No trainer is at work.
          description: Answers become neither corrections nor better models until one is.
      # At the day's share of results, the last hour's should have had 50 of the type.
      - alert: SpanstreamTypeVanished
        expr: |
          sum by (job, namespace, pipeline, type) (
            increase(spanstream_entities_by_type_total[1d] offset 1h)
            * on (job, instance) group_left (pipeline) max_over_time(spanstream_pipeline_info[25h]))
          * on (job, namespace, pipeline) group_left () (
            sum by (job, namespace, pipeline) (
              increase(spanstream_results_total[1h])
              * on (job, instance) group_left (pipeline) max_over_time(spanstream_pipeline_info[1h]))
            / (sum by (job, namespace, pipeline) (
              increase(spanstream_results_total[1d] offset 1h)
              * on (job, instance) group_left (pipeline) max_over_time(spanstream_pipeline_info[25h])) > 0)) > 50
          unless sum by (job, namespace, pipeline, type) (
            increase(spanstream_entities_by_type_total[1h])
            * on (job, instance) group_left (pipeline) max_over_time(spanstream_pipeline_info[1h])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Texts keep coming, but for an hour none has had an entity of the type {{ $labels.type }}."
          description: Look at the latest edit of the list, at the rules, and at `spanstream model diff` for the latest version.
      - alert: SpanstreamJoinsMissed
        expr: |
          sum by (job, namespace, pipeline) (
            increase(spanstream_joins_missed_total[30m])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Answers are about results that cannot be found.
          description: Check that the archiver keeps up, and that answers name the ids of this pipeline.
      - alert: SpanstreamAcceptanceFell
        expr: |
          sum by (job, namespace, pipeline) (
            increase(spanstream_answers_total{outcome="accepted"}[6h])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info)
          / (sum by (job, namespace, pipeline) (
            increase(spanstream_answers_total{outcome=~"accepted|rejected"}[6h])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 50) < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: People reject most of what is tagged.
          description: Compare the models on the console's Learning page, and see `spanstream model rollback`.
      - alert: SpanstreamRolledBack
        expr: |
          sum by (job, namespace, pipeline) (
            increase(spanstream_rollbacks_total[1h])
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 0
        labels: {severity: warning}
        annotations:
          summary: A served model proved worse, and the trainer went back to an earlier one.
          description: Look at `spanstream model list` for the versions, and at `spanstream users list` for whose answers taught them.
      - alert: SpanstreamUserDistrusted
        expr: |
          max by (job, namespace, pipeline) (
            spanstream_users{trust="none"}
            * on (job, instance) group_left (pipeline) spanstream_pipeline_info) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Users whose answers are not trusted at all: {{ $value }}."
          description: "`spanstream users list` names them. Look for a client that loops or a misunderstood type, or set them aside."
