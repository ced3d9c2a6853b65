GOLANGCI_LINT ?= golangci-lint
FUZZTIME ?= 30s
SEED ?= 0
SOAK ?= 20m
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.44.2
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null || git log -1 --format=v0.0.0-%cd.g%h --date=format:%Y%m%d%H%M)
RACE = CGO_ENABLED=1 go test -race -short -vet=off

.PHONY: all bin/keyway bin/keyway-backend test test-poller race race-quick lint macos fuzz long faults limits soak bench docs dist dist-check clean

all: bin/keyway bin/keyway-backend

bin/keyway:
	CGO_ENABLED=0 go build -trimpath -o $@ ./cmd/proxy

bin/keyway-backend:
	CGO_ENABLED=0 go build -trimpath -o $@ ./cmd/backend

test:
	go test ./...

# "test" runs on io_uring where the kernel allows it. The event loop's own tests run on both drivers.
test-poller:
	TEST_IO_DRIVER=poller go test -vet=off ./proxy/...

# -short trims the long runs of one client, which "test" has in full.
race:
	$(RACE) ./...

# What goroutines share while serving. The store runs commands on one; others save, log and replicate.
race-quick:
	$(RACE) ./proxy/... ./internal/control ./internal/control/transfer ./internal/eventloop ./internal/redis/psync ./backend/internal/persist/aof
	$(RACE) -run 'Snapshot|Save|Log|Rewrit|Replica|TLS|Certificate' ./backend ./backend/internal/persist ./backend/internal/replicate

lint:
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./...)); \
		test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go mod tidy -diff
	go vet ./...
	GOOS=darwin go build ./internal/eventloop
	$(GOLANGCI_LINT) run ./...

# "lint" cross-builds only the package that has a file per system.
macos:
	GOOS=darwin go build ./cmd/...

# Every fuzz target, one after the other.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz' || true); do \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

# The differential tests, two hundred times as long. SEED=7 picks other sequences.
long:
	KEYWAY_DIFFTEST_SCALE=200 KEYWAY_DIFFTEST_SEED=$(SEED) go test -timeout 0 -run 'AsRedis|MatchOneRedis' ./backend/... ./proxy/...

# The tests that kill processes or simulate faults, with many more rounds.
faults:
	KEYWAY_CRASH_ROUNDS=200 go test -timeout 0 -run TestKillingTheStore ./cmd/backend
	KEYWAY_SCHEDULES=1000000 go test -timeout 0 ./internal/control/...
	KEYWAY_SCHEDULES=200000 go test -timeout 0 ./proxy/internal/claim
	KEYWAY_FAILOVERS=300 KEYWAY_FAILOVER_SEED=$(SEED) go test -timeout 0 -v -run TestFailoversUnderFaults ./test
	KEYWAY_MISHAPS=200 KEYWAY_MISHAP_SEED=$(SEED) go test -timeout 0 -run TestNoMishap ./test
	KEYWAY_TRANSACTION_LAPS=3 KEYWAY_TRANSACTION_SEED=$(SEED) go test -timeout 0 -v -run 'TestTransactionsSurvive|TestScriptsSurvive|TestABackupHoldsNoHalf|TestNoTransactionNotices' ./test
	go test -timeout 0 -count 10 -run 'AMove|AFleet|Frozen|TakesOver' ./test

# Mixed clients under overlapping faults. An even SEED runs two proxies with etcd, an odd one a lone proxy.
soak:
	CI=true KEYWAY_SOAK=$(SOAK) KEYWAY_SOAK_SEED=$(SEED) go test -count=1 -timeout 0 -v -run '^TestSoak$$' ./test

# The manual's limits, with those that take gigabytes. It needs Linux and 8 GB of memory.
limits:
	KEYWAY_LIMITS=all go test -count 1 -timeout 0 -v -run 'TestThe(ProxysLimits|StoresLimits|AdminAPIsLimits|LimitsOfFiles|LimitsOfMoves)' ./test

bench:
	go run ./bench
	go run ./bench/hot
	go run ./bench/store
	go run ./bench/move
	go run ./bench/balance
	go run ./bench/failover
	go run ./bench/traffic
	go run ./bench/transactions
	go run ./bench/scripts

# Rewrites docs/commands.md from the command table.
docs:
	go test ./proxy -run TestCommandsPage -update

# Static programs for four systems, and a .deb for each Linux.
dist: bin/keyway
	rm -rf dist && mkdir -p dist/completion
	for shell in bash zsh; do bin/keyway completion $$shell >dist/completion/$$shell; done
	set -e; for os in linux darwin; do for arch in amd64 arm64; do \
		for program in keyway:proxy keyway-backend:backend; do \
			CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags '-s -X keyway/internal/base/version.release=$(VERSION)' \
				-o dist/$$os-$$arch/$${program%:*} ./cmd/$${program#*:}; \
		done; \
		tar -czf dist/keyway-$(VERSION)-$$os-$$arch.tar.gz LICENSE -C dist/$$os-$$arch keyway keyway-backend; \
	done; done
	set -e; for arch in amd64 arm64; do ARCH=$$arch VERSION=$(VERSION) $(NFPM) package -f packaging/nfpm.yaml -p deb -t dist; done
	cd dist && shasum -a 256 *.tar.gz *.deb >SHA256SUMS

dist-check: dist
	packaging/check.sh

clean:
	rm -rf bin dist
