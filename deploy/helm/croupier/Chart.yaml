apiVersion: v2
name: croupier
description: Shuffle for Apache Spark, as a cluster for Celeborn's clients or a service on each node
type: application
version: 0.1.0
appVersion: "0.1.0"
