# Needs KEDA. It adds taggers for the group's lag, and for the lag that they avoid by lowering their quality.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: spanstream-tagger
spec:
  scaleTargetRef:
    name: spanstream-tagger
  minReplicaCount: 1
  # No more than the input has partitions.
  maxReplicaCount: 12
  triggers:
    # With no topic named, it takes all that the group reads.
    - type: kafka
      metadata:
        # In full, since KEDA runs in a namespace of its own. The brokers must advertise full names too.
        bootstrapServers: kafka.default.svc.cluster.local:9093
        consumerGroup: spanstream.tagger
        # For each tagger: about half a minute of work with the default model on two cores.
        lagThreshold: "4000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
      authenticationRef:
        name: spanstream-kafka
    # Without Prometheus, remove this and set tagger.lowest_quality = "transformer", so that all overload shows as lag.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc.cluster.local:9090
        query: sum(spanstream_cores_needed * on (job, instance) spanstream_pipeline_info{pipeline="spanstream"})
        # A tagger's limit on CPUs.
        threshold: "2"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: spanstream-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: spanstream, key: kafka-username}
    - {parameter: password, name: spanstream, key: kafka-password}
