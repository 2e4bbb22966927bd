# For daemons that are scraped in the job "croupier". alerts.test.yml tests these rules.
groups:
  - name: croupier
    rules:
      - alert: CroupierDown
        expr: up{job="croupier"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Jobs cannot fetch from this node. Start the daemon with its state directories, and they carry on.

      - alert: CroupierDiskUnhealthy
        expr: diskHealthy{job="croupier"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Disk {{ $labels.disk }} of {{ $labels.instance }} has failed or hangs"
          description: The other disks still serve, so do not restart. Check the kernel's log, and drain the node to replace the disk.

      - alert: CroupierDiskSpaceLow
        # A worker may have been given only a part of its disk.
        expr: >-
          DeviceUsableBytes{job="croupier"} / DeviceCapacityBytes{job="croupier"} < 0.1
          or diskFreeBytes{job="croupier"} / (diskFreeBytes{job="croupier"} + diskUsedBytes{job="croupier"}) < 0.1
          unless on (instance) DeviceCapacityBytes{job="croupier"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Disk {{ or $labels.device $labels.disk }} of {{ $labels.instance }} has {{ $value | humanizePercentage }} of its space free"
          description: The node's status page shows which applications store the most. A full worker gets no new shuffles.

      - alert: CroupierNeedsRepair
        # The other states have alerts of their own, or are an operator's doing.
        expr: healthState{job="croupier", state=~"bad_dynamic_settings|superseded|state_damaged|log_unwritable|unreadable"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.state }}"
          description: /health and the top of its status page give the reason.

      - alert: CroupierStateCopyLost
        expr: stateCopyGood{job="croupier"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "State directory {{ $labels.directory }} of {{ $labels.instance }} is out of service"
          description: /health names the error. Repair or empty the directory, and it is rebuilt from another copy.

      - alert: CroupierStateUnwritable
        expr: max by (instance) (stateCopyGood{job="croupier"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no working state directory"
          description: Changes are kept only in memory, and a restart would lose them. /health names the errors.

      - alert: CroupierDiskSlow
        expr: histogram_quantile(0.99, rate(diskQueueWaitMillis_bucket{job="croupier"}[5m])) > 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Work queues for over a second on disk {{ $labels.disk }} of {{ $labels.instance }}"
          description: The node's status page ranks the applications that load it.

      - alert: CroupierMemoryTight
        expr: >-
          sum by (instance) (memoryUsedBytes{job="croupier"})
          / sum by (instance) (memoryLimitBytes{job="croupier"}) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps over half of its memory budget in use"
          description: No share may take all of the budget, so one of them is probably full. Raise croupier.memory.limit.

      - alert: CroupierEvictsConnections
        expr: rate(evictedConnections_total{job="croupier"}[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps closing connections to make room"
          description: The status page says whether for memory or for places. Raise that limit, or stop the application that leads in network wait.

      - alert: CroupierReadsFail
        expr: >-
          rate(failedRequests_total{job="croupier", kind="io"}[5m]) > 0
          or rate(FetchLocalChunkFailCount_total{job="croupier"}[5m]) > 0
          or rate(FetchMemoryChunkFailCount_total{job="croupier"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Reads keep failing on {{ $labels.instance }}"
          description: Each can cost a job a stage. The status page shows the latest error.

      - alert: CroupierWritesFail
        expr: >-
          rate(WriteDataFailCount_total{job="croupier"}[5m])
          + rate(ReplicateDataFailCount_total{job="croupier"}[5m])
          + rate(CommitFilesFailCount_total{job="croupier"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pushes, replicas or commits keep failing on {{ $labels.instance }}"
          description: Look for a full or failed disk here, or for a lost worker that it replicates to.

      - alert: CroupierMasterHasNoLeader
        expr: RaftHasLeader{job="croupier"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Master {{ $labels.instance }} is in touch with no leader"
          description: If all say so, no new shuffle starts until a majority runs and can reach each other's Raft ports. If one does, it is cut off.

      - alert: CroupierElectionsFrequent
        # Restarting three masters in turn moves the lead up to three times.
        expr: increase(RaftLeaderChangeCount_total{job="croupier"}[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Master {{ $labels.instance }} saw the leader change over five times in 15 minutes"
          description: Each change can hold drivers up. Look for lost packets between the masters, a slow state directory, or a CPU limit that pauses them.

      - alert: CroupierMasterLags
        # An unreachable master falls behind too, and has its own alert.
        expr: RaftLag{job="croupier"} > 1000 unless RaftUnreachableCount{job="croupier"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A master is {{ $value }} log entries behind the leader, {{ $labels.instance }}"
          description: Run `croupier masters` to see which, and check its state directory and its network. Restart no other master until it has caught up.

      - alert: CroupierMasterUnreachable
        expr: RaftUnreachableCount{job="croupier"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The leader, {{ $labels.instance }}, cannot reach {{ $value }} of the masters"
          description: Of three, losing one more stops new shuffles. Run `croupier masters` to see which, and start it again, with an empty state directory if its disk is lost.

  # Only the leader has the figures of the cluster, so a follower sets none of these off.
  - name: croupier-cluster
    rules:
      - alert: CroupierNoWorkerAvailable
        expr: AvailableWorkerCount{job="croupier"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker of the master {{ $labels.instance }} takes new shuffles"
          description: Spark falls back to its own shuffle, or fails. Run `croupier workers` to see whether they are full, draining or lost.

      - alert: CroupierWorkerLost
        # A worker that was drained before it stopped does not count.
        expr: LostWorkerCount{job="croupier"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The master {{ $labels.instance }} has lost {{ $value }} of its workers"
          description: Shuffles without a second copy run their maps again. Run `croupier workers` to see which, and start each again or forget it.

      - alert: CroupierWorkerHasNoMaster
        expr: IsRegisteredWorker{job="croupier"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No master answers the worker {{ $labels.instance }}"
          description: It serves its files, but gets no new shuffle and deletes no old one. Check celeborn.master.endpoints, and that a master leads.

      - alert: CroupierStoreFailing
        expr: healthState{job="croupier", state="store_failing"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Requests of {{ $labels.instance }} to the remote store keep failing"
          description: /health gives the cause, and `croupier doctor` tries each request. Shuffles that need the store wait, and then fail.

      - alert: CroupierClusterSpaceLow
        expr: ClusterFreeBytes{job="croupier"} / ClusterCapacityBytes{job="croupier"} < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The workers of {{ $labels.instance }} can take only {{ $value | humanizePercentage }} of their capacity"
          description: The master's status page shows who stores the most. Add workers, or set a quota.

      - alert: CroupierQuotaNearlyReached
        expr: QuotaUsed{job="croupier"} / QuotaLimit{job="croupier"} >= 0.9 < 1
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The {{ $labels.scope }} {{ $labels.tenantId }} {{ $labels.name }} uses {{ $value | humanizePercentage }} of its quota of {{ $labels.resource }}"
          description: At the limit its new shuffles are refused. The master's status page shows its applications.

      - alert: CroupierQuotaReached
        expr: QuotaUsed{job="croupier"} / QuotaLimit{job="croupier"} >= 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.scope }} {{ $labels.tenantId }} {{ $labels.name }} has reached its quota of {{ $labels.resource }}"
          description: Its new shuffles fall back to Spark's own, or fail. Raise the quota, or end one of its applications.
