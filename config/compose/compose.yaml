# funneld with Kafka, Redis, Prometheus and Grafana, for trying it on one machine. See docs/deploy.md.
name: funneld

services:
  funneld:
    build: ../..
    command: [run, --config, /etc/funneld/funneld.toml]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./funneld:/etc/funneld:ro
      - funneld:/var/lib/funneld
    secrets: [admin-token]
    stop_grace_period: 2m
    depends_on:
      topics: {condition: service_completed_successfully}
      redis: {condition: service_started}

  kafka:
    image: apache/kafka:4.2.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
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
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  topics:
    image: apache/kafka:4.2.1
    depends_on: [kafka]
    entrypoint: [bash, -ec]
    command:
      - |
        for topic in events dead-letters outcomes; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 \
            --create --if-not-exists --partitions 4 --topic $$topic
        done

  redis:
    image: redis:7
    ports: ["127.0.0.1:6379:6379"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9091:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/funneld.json
    volumes:
      - ./grafana.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../helm/monitoring/dashboard.json:/etc/grafana/funneld.json:ro

secrets:
  admin-token:
    environment: ADMIN_TOKEN

volumes:
  funneld:
  kafka:
