image: {repository: example/croupier, tag: 20260101, pullPolicy: Always, pullSecrets: [{name: registry}]}
settings:
  celeborn.ssl.trustStorePassword: hush
  celeborn.quota.user.diskFileCount: 1000000
  celeborn.worker.fetch.port: 19093
secretSettings:
  celeborn.ssl.keyStorePassword: {name: keys, key: password}
secretName: keys
store:
  url: s3://bucket/shuffle
  durableCommits: true
  secretName: store-keys
  serviceAccountAnnotations: {example.com/role: shuffle}

master:
  <<: &pod
    resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 8Gi}}
    annotations: {example.com/note: "a: b # c"}
    labels: {team: data}
    nodeSelector: {pool: shuffle}
    tolerations: [{key: pool, operator: Exists, effect: NoSchedule}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: disks, operator: Exists}]}]
    topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
    priorityClassName: high
    serviceAccountName: own
    env: [{name: TZ, value: UTC}]
    envFrom: [{secretRef: {name: variables}}]
    extraVolumes: [{name: tls, secret: {secretName: tls}}]
    extraVolumeMounts: [{name: tls, mountPath: /etc/tls}]
    podSecurityContext: {runAsUser: 1000000, runAsGroup: 1000000, fsGroup: 1000000}
  replicas: 5
  hostNetwork: true
  volume: {hostPath: {path: /mnt/master, type: DirectoryOrCreate}}

worker:
  <<: *pod
  replicas: 10
  hostNetwork: true
  memoryBudget: 3g
  volume: {size: 2Gi, storageClassName: small}
  dataVolumes:
    - {hostPath: {path: /mnt/disk1}, diskType: SSD, capacity: 1t}
    - {emptyDir: {sizeLimit: 100Gi}}
    - {size: 1Ti, storageClassName: fast}
  drain: {when: auto, timeoutSeconds: 1000000}

serve:
  <<: *pod
  enabled: true
  localDirs: [/data1/spark, /data2/spark]
  stateDir: /data1/croupier
  hostPID: true
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  settings: {spark.authenticate: true}
  secretSettings:
    spark.authenticate.secret: {name: keys, key: spark}
  secretName: keys

networkPolicy:
  enabled: true
  clients: [{namespaceSelector: {matchLabels: {team: data}}}]
  monitoring: [{ipBlock: {cidr: 198.51.100.0/24}}]
  members: [{ipBlock: {cidr: 192.0.2.0/24}}]

podMonitor: {enabled: true, labels: {release: prometheus}, interval: 15s, celeborn: true}
