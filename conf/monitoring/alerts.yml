# Prometheus rules for proxies that are scraped as the job "keyway". docs/alerts.md says what to do about each.
groups:
  - name: keyway
    rules:
      - alert: KeywayDown
        expr: up{job="keyway"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The proxy at {{ $labels.instance }} cannot be scraped"}
      - alert: KeywayShardFailing
        expr: >-
          sum by (pool, shard) (rate(keyway_shard_timeouts_total[2m]) + rate(keyway_shard_connections_failed_total[2m])) > 0
          and on (pool) sum by (pool) (rate(keyway_forward_errors_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} is failing requests"}
      - alert: KeywayShardEmptied
        expr: time() - max by (pool, shard) (keyway_shard_emptied_timestamp_seconds) < 3600
        labels: {severity: critical}
        annotations: {summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} has come back without its data"}
      - alert: KeywayRollbackOwed
        expr: max by (pool) (keyway_rollback_owed) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Pool {{ $labels.pool }} takes no writes, since a failed restore has not been rolled back"}
      - alert: KeywayPrimaryDown
        expr: max by (pool, shard) (keyway_shard_primary_down) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The primary of shard {{ $labels.shard }} is down, and has not been replaced"}
      - alert: KeywayWritesUnconfirmed
        expr: sum by (pool, shard) (rate(keyway_shard_writes_unconfirmed_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "No replica confirms the writes on shard {{ $labels.shard }}"}
      - alert: KeywayShardAlone
        expr: min by (pool, shard) (keyway_shard_replicas_in_sync) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Shard {{ $labels.shard }} has no replica in sync, and cannot fail over"}
      - alert: KeywayReplicaMissing
        expr: min by (pool, shard) (keyway_shard_replicas_attached) < max by (pool, shard) (keyway_shard_replicas)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A replica of shard {{ $labels.shard }} is not following"}
      - alert: KeywayReplicaLagging
        expr: min by (pool, shard, replica) (keyway_shard_replica_lag_bytes) > 16 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Replica {{ $labels.replica }} of shard {{ $labels.shard }} is over 16 MB behind"}
      - alert: KeywayShardMemoryHigh
        expr: max by (pool, shard) (keyway_shard_memory_bytes / (keyway_shard_memory_limit_bytes > 0)) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} uses over 90% of its maxmemory"}
      - alert: KeywayShardEvicting
        expr: max by (pool, shard) (rate(keyway_shard_evicted_keys_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} is evicting keys"}
      - alert: KeywayBackupOverdue
        expr: time() - max by (pool) (keyway_backup_timestamp_seconds) > 2 * max by (pool) (keyway_backup_interval_seconds > 0)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} has had no backup for twice its interval"}
      - alert: KeywayFailedOver
        expr: sum by (pool) (increase(keyway_primary_changes_total{kind=~"failover|restart"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A primary of pool {{ $labels.pool }} has failed or restarted"}
      - alert: KeywayFailoverFrozen
        expr: max by (pool) (keyway_failover_frozen) == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Failover of pool {{ $labels.pool }} has been frozen for an hour"}
      - alert: KeywayStateStoreDown
        expr: keyway_state_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The proxy at {{ $labels.instance }} finds etcd away or over its quota"}
      - alert: KeywayTransactionsUnavailable
        expr: max by (pool) (keyway_transactions_unavailable) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} refuses transactions across shards"}
      - alert: KeywayTransactionsWaiting
        expr: max by (pool) (keyway_transactions_unfinished + keyway_peers_disconnected + keyway_peers_recovering) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Transactions of pool {{ $labels.pool }} wait for a shard or a proxy"}
      - alert: KeywayShardSlow
        expr: histogram_quantile(0.99, sum by (pool, shard, le) (rate(keyway_shard_request_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p99 of shard {{ $labels.shard }} is above 100 ms"}
      - alert: KeywayShedding
        expr: sum by (pool, shard) (rate(keyway_shard_shed_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests for shard {{ $labels.shard }} are being shed"}
      - alert: KeywayClientsRefused
        expr: sum by (pool) (rate(keyway_client_connections_rejected_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} is refusing connections"}
      - alert: KeywayClientsEvicted
        expr: sum by (pool) (increase(keyway_client_connections_evicted_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Clients of pool {{ $labels.pool }} have been disconnected for want of memory"}
      - alert: KeywayDescriptorsLow
        expr: process_open_fds{job="keyway"} / process_max_fds{job="keyway"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The proxy at {{ $labels.instance }} is running out of descriptors"}
      - alert: KeywayJobFailed
        expr: sum by (pool) (increase(keyway_jobs_failed_total[30m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A move, backup or other job of pool {{ $labels.pool }} has failed"}
