# Routes come before the strategy, and the longest matching prefix wins.
# After the first start, `keyway route add` and `keyway route remove` change those to shards.
pools:
  - name: main
    listen: 127.0.0.1:7379
    routes:
      - {prefix: "queue:", shard: a}        # these keys may share a command
      - {prefix: "session:", pool: sessions}
    shards:
      - {name: a, primary: 127.0.0.1:7101}
      - {name: b, primary: 127.0.0.1:7102}

  - name: sessions
    listen: 127.0.0.1:7389
    strategy: jump
    timeout: 200ms
    shards:
      - {name: s1, primary: 127.0.0.1:7103}
      - {name: s2, primary: 127.0.0.1:7104}
