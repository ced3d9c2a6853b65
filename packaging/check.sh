#!/usr/bin/env bash
# Serves redis-cli from the unpacked .deb and from a fresh clone, both outside the checkout.
# It uses the default ports, 7379 and 7380. Run `make dist` first.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
proxy=
trap '[ -z "$proxy" ] || kill "$proxy"; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

serves() {
	"$@" 2>log &
	proxy=$!
	until grep -q msg=ready log; do
		kill -0 "$proxy" 2>/dev/null || { proxy=; cat log; exit 1; }
		sleep 0.1
	done
	[ "$(redis-cli -p 7379 MSET a 1 b 2)" = OK ]
	[ "$(redis-cli -p 7379 MGET a b | xargs)" = "1 2" ]
	kill "$proxy"
	wait "$proxy"
	proxy=
	echo "ok: $1"
}

dpkg-deb --extract "$checkout"/dist/keyway_*_"$(dpkg --print-architecture)".deb root
serves root/usr/bin/keyway --config root/etc/keyway/keyway.yaml --data-dir packaged-data

git clone --quiet "file://$checkout" clone
make --silent -C clone
serves clone/bin/keyway
