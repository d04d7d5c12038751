# Needs KEDA. It reads the lag of the taggers' group from the brokers, and starts no more taggers than there are partitions.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: spanstream-tagger
spec:
  scaleTargetRef:
    name: spanstream-tagger
  minReplicaCount: 1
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
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: spanstream-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: spanstream, key: kafka-username}
    - {parameter: password, name: spanstream, key: kafka-password}
