# Every setting is in /usr/share/doc/keyway/docs/configuration.md.
# After an edit: systemctl reload keyway
pools:
  - name: main
    listen: 127.0.0.1:7379
    embedded: 4
    # With a password, most subcommands need sudo, to read the admin token in /var/lib/keyway.
    # password_file: /etc/keyway/password
    # Or your own servers, in place of embedded:
    # shards:
    #   - {name: a, primary: 10.0.0.1:6379, replicas: [10.0.0.2:6379]}
    #   - {name: b, primary: 10.0.0.3:6379, replicas: [10.0.0.4:6379]}
