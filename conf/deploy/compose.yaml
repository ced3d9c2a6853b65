# Two proxies, two shards with a replica each, and etcd. This example has not been run.
#
#   KEYWAY_PASSWORD=... KEYWAY_ADMIN_TOKEN=... docker compose up --build
x-proxy: &proxy
  build: ../..
  command: [--config, /etc/keyway.yaml]
  configs: [{source: keyway, target: /etc/keyway.yaml}]
  environment:
    KEYWAY_PASSWORD: ${KEYWAY_PASSWORD:?}
    KEYWAY_SHARD_PASSWORD: ${KEYWAY_PASSWORD:?}
    KEYWAY_ADMIN_TOKEN: ${KEYWAY_ADMIN_TOKEN:?}
  depends_on: [etcd, a1, a2, b1, b2]
  restart: unless-stopped

x-shard: &shard
  build: ../..
  entrypoint: [keyway-backend]
  command: [--bind, 0.0.0.0, --port, "6379", --dir, /data, --appendonly, "yes", --requirepass, "${KEYWAY_PASSWORD:?}"]
  restart: unless-stopped

services:
  proxy1: {<<: *proxy, ports: ["127.0.0.1:7379:7379", "127.0.0.1:7380:7380"]}
  proxy2: {<<: *proxy, ports: ["127.0.0.1:7479:7379", "127.0.0.1:7480:7380"]}
  a1: {<<: *shard, volumes: ["a1:/data"]}
  a2: {<<: *shard, volumes: ["a2:/data"]}
  b1: {<<: *shard, volumes: ["b1:/data"]}
  b2: {<<: *shard, volumes: ["b2:/data"]}
  etcd:
    image: quay.io/coreos/etcd:v3.5.17
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      # Without compaction etcd keeps every old value, until it is over its quota.
      - --auto-compaction-mode=revision
      - --auto-compaction-retention=1000
    volumes: ["etcd:/data"]
    restart: unless-stopped

volumes: {a1: {}, a2: {}, b1: {}, b2: {}, etcd: {}}

configs:
  keyway:
    content: |
      admin: 0.0.0.0:7380
      etcd: [etcd:2379]
      pools:
        - listen: 0.0.0.0:7379
          shards:
            - {name: a, primary: a1:6379, replicas: [a2:6379]}
            - {name: b, primary: b1:6379, replicas: [b2:6379]}
