image:
  # Build deploy/Dockerfile, and push it where your cluster can pull it.
  repository: croupier
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Settings for the masters and the workers, which are kept in a Secret. Quote large numbers.
settings: {}

# An existing Secret to mount at /etc/croupier/secret, for key stores and the cluster secret.
secretName: ""

master:
  # Three keep working when one is lost. To change this in an installed release, see docs/install.md.
  replicas: 3
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  volume: {size: 1Gi, storageClassName: ""}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 3
  # croupier.memory.limit. Request at least 64Mi more; the page cache uses what is left.
  memoryBudget: 1g
  resources:
    requests: {cpu: "1", memory: 2Gi}
  # Each worker gets this many data volumes, and a small one for its state.
  disks: 1
  dataVolume: {size: 100Gi, storageClassName: ""}
  volume: {size: 1Gi, storageClassName: ""}
  nodeSelector: {}
  tolerations: []

# For the Prometheus Operator. The pods carry the prometheus.io annotations either way.
podMonitor:
  enabled: false
