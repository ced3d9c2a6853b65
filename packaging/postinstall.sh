#!/bin/sh
# Starts and restarts nothing: a running proxy is replaced with `keyway upgrade`.
set -e
[ "$1" = configure ] || exit 0
getent passwd keyway >/dev/null || adduser --quiet --system --group --no-create-home --home /var/lib/keyway keyway
chgrp keyway /etc/keyway/keyway.yaml /etc/keyway/backend.conf
[ ! -d /run/systemd/system ] || systemctl daemon-reload
