# Apache Kafka and the whole pipeline on one machine, with the starter lists. Both ports are open to this machine only.
#
#   SPANSTREAM_TOKEN=choose-one docker compose up --build --detach    # the password of http://127.0.0.1:8080/
#   echo '{"text": "Flights to Jordan resume."}' | kcat -P -b 127.0.0.1:9092 -t spanstream.text
#   kcat -C -b 127.0.0.1:9092 -t spanstream.entities
#   docker compose cp spanstream:/var/lib/spanstream/data/archive .
name: spanstream

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # Transactions and consumer groups ask for three nodes unless told otherwise.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 8

  # spanstream creates its own topics, but never the input.
  create-input-topic:
    image: apache/kafka:4.1.1
    depends_on:
      kafka:
        condition: service_healthy
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic spanstream.text --partitions 3

  spanstream:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    depends_on:
      create-input-topic:
        condition: service_completed_successfully
    command: [run, --config, /etc/spanstream.toml]
    ports:
      - 127.0.0.1:8080:8080
    environment:
      SPANSTREAM__KAFKA__BROKERS: kafka:19092
      SPANSTREAM__HTTP__TOKEN: ${SPANSTREAM_TOKEN:-}
    volumes:
      - spanstream:/var/lib/spanstream
      - ./deploy/spanstream.toml:/etc/spanstream.toml:ro
      - ./kb:/var/lib/spanstream/kb:ro
    # Longer than kafka.drain_seconds.
    stop_grace_period: 40s

volumes:
  kafka:
  spanstream:
