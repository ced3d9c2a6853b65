# `make dist` sets the variables.
name: keyway
arch: ${ARCH}
version: ${VERSION}
section: database
maintainer: The Keyway project
description: |
  Sharding proxy for Redis
  Keyway spreads keys over shards of its own store or of stock Redis, relieves
  hot keys, fails over, and moves data while it serves.
license: MIT
depends: [adduser]
contents:
  - {src: "dist/linux-${ARCH}/keyway", dst: /usr/bin/keyway, expand: true}
  - {src: "dist/linux-${ARCH}/keyway-backend", dst: /usr/bin/keyway-backend, expand: true}
  - {src: packaging/keyway.yaml, dst: /etc/keyway/keyway.yaml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: packaging/backend.conf, dst: /etc/keyway/backend.conf, type: config|noreplace, file_info: {mode: 0640}}
  - {src: packaging/keyway.service, dst: /lib/systemd/system/keyway.service}
  - {src: packaging/keyway-backend@.service, dst: /lib/systemd/system/keyway-backend@.service}
  - {src: dist/completion/bash, dst: /usr/share/bash-completion/completions/keyway}
  - {src: dist/completion/zsh, dst: /usr/share/zsh/vendor-completions/_keyway}
  - {src: LICENSE, dst: /usr/share/doc/keyway/copyright}
  - {src: internal/control/console/web/assets/uplot/LICENSE, dst: /usr/share/doc/keyway/copyright.uplot}
  - {src: docs, dst: /usr/share/doc/keyway/docs, type: tree}
  - {src: conf/examples, dst: /usr/share/doc/keyway/conf/examples, type: tree}
  - {src: conf/monitoring, dst: /usr/share/doc/keyway/conf/monitoring, type: tree}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
