# Redis Cluster's 16384 slots over stock Redis or Valkey servers, with every
# general setting spelled out. Run it with: keyway -c slot.yaml

admin: 127.0.0.1:7380       # metrics, health and the subcommands; or off
data_dir: keyway-data       # keep this: it records which shard owns which keys
loops: 0                    # one event loop per CPU
pprof: false
log_level: info
log_format: text

pools:
  - name: main
    listen: 127.0.0.1:7379
    strategy: slot
    hash_tag: "{}"          # {user1}:cart and {user1}:orders stay together
    timeout: 2s
    # password: "..."       # what clients send; or set KEYWAY_PASSWORD
    # shard_password: "..." # what shards are sent; or set KEYWAY_SHARD_PASSWORD
    database: 0
    max_clients: 0          # no limit
    backlog: 4096
    preconnect: false
    tcp_keepalive: true
    cross_shard_writes: true
    shards:
      - {name: a, primary: 127.0.0.1:7101}
      - {name: b, primary: 127.0.0.1:7102}
      - {name: c, primary: 127.0.0.1:7103, weight: 2}   # half of the slots
