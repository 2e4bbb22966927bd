# docs/kubernetes.md explains these values. values.schema.json refuses any other.

image:
  # Build deploy/Dockerfile, and push it where your cluster can pull it.
  repository: croupier
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Settings for the masters and the workers, written as in a properties file. They are kept in a
# Secret. The probes, Services and NetworkPolicies follow the ports that are set here.
settings: {}

# Settings whose values are in Secrets of your own:
#   celeborn.ssl.keyStorePassword: {name: shuffle-keys, key: password}
secretSettings: {}

# An existing Secret to mount at /etc/croupier/secret, for key stores and the cluster secret.
secretName: ""

# S3 or HDFS behind the workers' disks. docs/remote-store.md explains it.
store:
  # Such as s3://BUCKET/PATH.
  url: ""
  # Committed shuffles then outlast a worker's pod and all its volumes.
  durableCommits: false
  # An existing Secret whose keys become variables of the masters and the workers, such as
  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL.
  secretName: ""
  # For the ServiceAccounts that the chart makes for them, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}

master:
  enabled: true
  # Three keep working when one is lost. To change this in an installed release, see docs/kubernetes.md.
  replicas: 3
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # A claim, unless it has a hostPath or an emptyDir, each written as in a pod.
  volume: {size: 1Gi, storageClassName: ""}
  hostNetwork: false

  # Every role takes the keys from here to the next role.
  <<: &pod
    # Of the pods.
    annotations: {}
    labels: {}
    nodeSelector: {}
    tolerations: []
    # Without a podAntiAffinity here, masters prefer different nodes, and so do workers.
    affinity: {}
    topologySpreadConstraints: []
    priorityClassName: ""
    serviceAccountName: ""
    env: []
    envFrom: []
    extraVolumes: []
    extraVolumeMounts: []
    podSecurityContext: &security
      runAsNonRoot: true
      # The image's group, which may read the settings and write the claims.
      fsGroup: 10001
      # Otherwise every start walks all shuffle files, and opens the keys to the group.
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: {type: RuntimeDefault}

worker:
  <<: *pod
  enabled: true
  replicas: 3
  resources:
    requests: {cpu: "1", memory: 2Gi}
  # croupier.memory.limit. Default: half of the container's memory limit, or of its request if it
  # has no limit. The page cache uses what is left.
  memoryBudget: ""
  # For the state; like a master's.
  volume: {size: 1Gi, storageClassName: ""}
  # Each worker gets this many volumes like dataVolume.
  disks: 1
  dataVolume: {size: 100Gi, storageClassName: ""}
  # Or exactly these:
  #   - {hostPath: {path: /mnt/disk1, type: Directory}, diskType: SSD}
  #   - {emptyDir: {sizeLimit: 100Gi}}
  #   - {size: 1Ti, storageClassName: fast}
  dataVolumes: []
  hostNetwork: false
  drain:
    # When a pod that is deleted first serves its files until no application needs them.
    #   auto:   when scaling down; with data in an emptyDir and no durable commits, always
    #   always: also at each update and eviction
    #   never:  the chart then needs no Role
    when: auto
    timeoutSeconds: 21600

# Spark's external shuffle service on every node, in the node's network.
serve:
  <<: *pod
  enabled: false
  # The node's directories under which executors have theirs.
  localDirs: []
  # On the node.
  stateDir: /var/lib/croupier-serve
  # Lets it see executors end, and so delete what they leave behind.
  hostPID: false
  updateStrategy: {type: RollingUpdate}
  resources:
    requests: {cpu: 250m, memory: 1Gi}
  # Like a worker's.
  memoryBudget: ""
  # Like those at the top, with Spark's keys.
  settings: {}
  secretSettings: {}
  secretName: ""
  # The user of the executors, whose directories are private. This is the one in Spark's images.
  podSecurityContext:
    <<: *security
    runAsUser: 185
    runAsGroup: 185
    fsGroup: 185

# Closes the masters and the workers to all but each other and these, each a NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  # Drivers and executors. Default: the pods of the release's namespace.
  clients:
    - podSelector: {}
  # May reach the HTTP ports.
  monitoring:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  # May reach every port: servers outside the release, and the nodes if a role has hostNetwork.
  members: []

# For the Prometheus Operator. The pods carry the prometheus.io annotations either way.
podMonitor:
  enabled: false
  # Those by which your Prometheus selects PodMonitors.
  labels: {}
  interval: ""
  # Also scrape Celeborn's series names, for its dashboard, as the job "celeborn".
  celeborn: false
