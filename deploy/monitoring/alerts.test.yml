# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: Every alert fires for the sick node, and none for the well one
    interval: 1m
    input_series:
      - { series: 'up{job="croupier", instance="well"}', values: 1x30 }
      - { series: 'up{job="croupier", instance="sick"}', values: 0x30 }
      - { series: 'diskHealthy{job="croupier", instance="well", disk="a"}', values: 1x30 }
      - { series: 'diskHealthy{job="croupier", instance="sick", disk="a"}', values: 0x30 }
      - { series: 'diskFreeBytes{job="croupier", instance="well", disk="a"}', values: 11x30 }
      - { series: 'diskUsedBytes{job="croupier", instance="well", disk="a"}', values: 89x30 }
      - { series: 'diskFreeBytes{job="croupier", instance="sick", disk="a"}', values: 9x30 }
      - { series: 'diskUsedBytes{job="croupier", instance="sick", disk="a"}', values: 91x30 }
      - { series: 'healthState{job="croupier", instance="well", state="draining"}', values: 1x30 }
      - { series: 'healthState{job="croupier", instance="sick", state="state_damaged"}', values: 1x30 }
      - { series: 'healthState{job="croupier", instance="sick", state="store_failing"}', values: 1x30 }
      - { series: 'stateCopyGood{job="croupier", instance="well", directory="a"}', values: 1x30 }
      - { series: 'stateCopyGood{job="croupier", instance="sick", directory="a"}', values: 0x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="well", le="4194.304"}', values: 0+9x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="well", le="262.144"}', values: 0+9x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="well", le="+Inf"}', values: 0+9x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="sick", le="262.144"}', values: 0+1x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="sick", le="4194.304"}', values: 0+9x30 }
      - { series: 'diskQueueWaitMillis_bucket{job="croupier", instance="sick", le="+Inf"}', values: 0+9x30 }
      - { series: 'memoryLimitBytes{job="croupier", instance="well"}', values: 100x30 }
      - { series: 'memoryUsedBytes{job="croupier", instance="well", share="tables"}', values: 30x30 }
      - { series: 'memoryLimitBytes{job="croupier", instance="sick"}', values: 100x30 }
      - { series: 'memoryUsedBytes{job="croupier", instance="sick", share="tables"}', values: 40x30 }
      - { series: 'memoryUsedBytes{job="croupier", instance="sick", share="requests"}', values: 15x30 }
      - { series: 'evictedConnections_total{job="croupier", instance="well"}', values: 5x30 }
      - { series: 'evictedConnections_total{job="croupier", instance="sick"}', values: 0+1x30 }
      - { series: 'failedRequests_total{job="croupier", instance="well", kind="argument"}', values: 0+1x30 }
      - { series: 'failedRequests_total{job="croupier", instance="sick", kind="io"}', values: 0+1x30 }
      - { series: 'WriteDataFailCount_total{job="croupier", instance="sick"}', values: 0x30 }
      - { series: 'ReplicateDataFailCount_total{job="croupier", instance="sick"}', values: 0+1x30 }
      - { series: 'CommitFilesFailCount_total{job="croupier", instance="sick"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="CroupierDown", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierDiskUnhealthy", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierDiskSpaceLow", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierNeedsRepair", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierStoreFailing", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierStateCopyLost", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierStateUnwritable", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierDiskSlow", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierMemoryTight", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierEvictsConnections", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierReadsFail", instance="sick"}', value: 1 }
          - { labels: '{alertname="CroupierWritesFail", instance="sick"}', value: 1 }

  - name: Each fault of a group of masters fires its own alert
    interval: 1m
    input_series:
      - { series: 'RaftHasLeader{job="croupier", instance="cut-off"}', values: 0x30 }
      - { series: 'RaftLeaderChangeCount_total{job="croupier", instance="restless"}', values: 0+1x30 }
      - { series: 'RaftLag{job="croupier", instance="ahead"}', values: 5000x30 }
      - { series: 'RaftUnreachableCount{job="croupier", instance="ahead"}', values: 0x30 }
      - { series: 'RaftLag{job="croupier", instance="bereft"}', values: 5000x30 }
      - { series: 'RaftUnreachableCount{job="croupier", instance="bereft"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="CroupierMasterHasNoLeader", instance="cut-off"}', value: 1 }
          - { labels: '{alertname="CroupierElectionsFrequent", instance="restless"}', value: 1 }
          - { labels: '{alertname="CroupierMasterLags", instance="ahead"}', value: 1 }
          - { labels: '{alertname="CroupierMasterUnreachable", instance="bereft"}', value: 1 }

  - name: Each fault of a cluster fires its own alert
    interval: 1m
    input_series:
      - { series: 'AvailableWorkerCount{job="croupier", instance="well"}', values: 3x30 }
      - { series: 'AvailableWorkerCount{job="croupier", instance="empty"}', values: 0x30 }
      - { series: 'LostWorkerCount{job="croupier", instance="well"}', values: 0x30 }
      - { series: 'LostWorkerCount{job="croupier", instance="bereft"}', values: 1x30 }
      - { series: 'IsRegisteredWorker{job="croupier", instance="well"}', values: 1x30 }
      - { series: 'IsRegisteredWorker{job="croupier", instance="alone"}', values: 0x30 }
      - { series: 'ClusterFreeBytes{job="croupier", instance="well"}', values: 16x30 }
      - { series: 'ClusterCapacityBytes{job="croupier", instance="well"}', values: 100x30 }
      - { series: 'ClusterFreeBytes{job="croupier", instance="full"}', values: 14x30 }
      - { series: 'ClusterCapacityBytes{job="croupier", instance="full"}', values: 100x30 }
      - { series: 'ClusterFreeBytes{job="croupier", instance="empty"}', values: 0x30 }
      - { series: 'ClusterCapacityBytes{job="croupier", instance="empty"}', values: 0x30 }
      - { series: 'DeviceUsableBytes{job="croupier", instance="on-a-shared-disk", device="a"}', values: 5x30 }
      - { series: 'DeviceCapacityBytes{job="croupier", instance="on-a-shared-disk", device="a"}', values: 10x30 }
      - { series: 'diskFreeBytes{job="croupier", instance="on-a-shared-disk", disk="a"}', values: 5x30 }
      - { series: 'diskUsedBytes{job="croupier", instance="on-a-shared-disk", disk="a"}', values: 500x30 }
      - { series: 'DeviceUsableBytes{job="croupier", instance="full", device="a"}', values: 0x30 }
      - { series: 'DeviceCapacityBytes{job="croupier", instance="full", device="a"}', values: 10x30 }
      - { series: 'QuotaUsed{job="croupier", instance="well", name="a"}', values: 89x30 }
      - { series: 'QuotaLimit{job="croupier", instance="well", name="a"}', values: 100x30 }
      - { series: 'QuotaUsed{job="croupier", instance="near", name="a"}', values: 90x30 }
      - { series: 'QuotaLimit{job="croupier", instance="near", name="a"}', values: 100x30 }
      - { series: 'QuotaUsed{job="croupier", instance="over", name="a"}', values: 100x30 }
      - { series: 'QuotaLimit{job="croupier", instance="over", name="a"}', values: 100x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="CroupierNoWorkerAvailable", instance="empty"}', value: 1 }
          - { labels: '{alertname="CroupierWorkerLost", instance="bereft"}', value: 1 }
          - { labels: '{alertname="CroupierWorkerHasNoMaster", instance="alone"}', value: 1 }
          - { labels: '{alertname="CroupierClusterSpaceLow", instance="full"}', value: 1 }
          - { labels: '{alertname="CroupierDiskSpaceLow", instance="full"}', value: 1 }
          - { labels: '{alertname="CroupierQuotaNearlyReached", instance="near"}', value: 1 }
          - { labels: '{alertname="CroupierQuotaReached", instance="over"}', value: 1 }

  - name: Restarting the masters in turn fires nothing
    interval: 1m
    input_series:
      - { series: 'RaftHasLeader{job="croupier", instance="well"}', values: 1x9 0 1x20 }
      - { series: 'RaftLeaderChangeCount_total{job="croupier", instance="well"}', values: 1x9 2 3 4x19 }
      - { series: 'RaftLag{job="croupier", instance="well"}', values: 2x9 5000x2 2x18 }
      - { series: 'RaftUnreachableCount{job="croupier", instance="well"}', values: 0x7 1x2 0x20 }
      - { series: 'AvailableWorkerCount{job="croupier", instance="well"}', values: 3x9 stale _x5 0 3x13 }
      - { series: 'IsRegisteredWorker{job="croupier", instance="worker"}', values: 1x9 0 1x20 }
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []
