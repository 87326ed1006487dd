image:
  repository: registry.example.com/funneld

kafka:
  brokers: kafka.kafka.svc:9092
  topic: events

store: s3://analytics/funneld

funnels:
  - funnel_id: checkout
    conversion_window: 24h
    segments: [country]
    steps:
      - event_type: add_to_cart
      - event_type: purchase

config: |
  [store]
  keep_checkpoints = "3d"

secrets:
  files:
    existing: funneld-files
  env:
    existing: funneld-env
