#!/bin/sh
# The data under /var/lib stays, and so does /var/backups/keyway.
set -e
[ "$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl stop keyway.service 'keyway-backend@*.service'
