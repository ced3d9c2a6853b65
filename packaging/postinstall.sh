#!/bin/sh
# Starts and restarts nothing: a running proxy is replaced with `keyway upgrade`.
set -e
[ "$1" = configure ] || exit 0
getent passwd keyway >/dev/null || adduser --quiet --system --group --no-create-home --home /var/lib/keyway keyway
chgrp keyway /etc/keyway/keyway.yaml /etc/keyway/backend.conf
# The service cannot create a folder in /var/backups, which is root's.
[ -e /var/backups/keyway ] || install -d -o keyway -g keyway -m 0700 /var/backups/keyway
[ ! -d /run/systemd/system ] || systemctl daemon-reload
