apiVersion: v2
name: funneld
description: Exact funnel analytics from Kafka, in one binary
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
