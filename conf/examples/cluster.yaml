# An existing Redis Cluster, shown to clients as one standalone Redis.
pools:
  - name: main
    listen: 127.0.0.1:7379
    cluster: [127.0.0.1:7001, 127.0.0.1:7002]   # any of its nodes; Keyway finds the others
    timeout: 20s            # longer than cluster-node-timeout, so that requests outlast a failover
