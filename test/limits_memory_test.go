//go:build linux

package test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// knowingItsCap starts a server that can find out how much memory it may use. The full size is under a resource
// limit, which ends it at once if it takes more. Go's own reserve would not fit under a small one.
func knowingItsCap(server func(*trial)) func(*trial) {
	return func(t *trial) {
		if t.announcement = fmt.Sprint("ulimit -d ", t.peakMB*kb); t.peakMB == smallMB {
			t.announcement = fmt.Sprintf("export GOMEMLIMIT=%dMiB", smallMB*2/3)
		}
		server(t)
	}
}

// stalledReaders pipeline 1,000 GETs each, and read nothing.
func stalledReaders(count, valueBytes int) func(*trial) {
	return after(withValue(valueBytes, "SET", "k"), 1, func(t *trial) {
		for range count {
			t.dial().SendRaw(strings.Repeat(encoded("GET", "k"), 1000))
		}
		for range 10 { // Each of these follows on the link all that the proxy has taken from them.
			answers(oneCommand("GET", "k"), fmt.Sprint("$", valueBytes))(t)
		}
	})
}

// stalledSubscribers read nothing of 64 MB, while another subscriber gets all of it.
func stalledSubscribers(count, messageBytes int) func(*trial) {
	return func(t *trial) {
		for range count {
			t.subscriber()
		}
		reader, publisher, batch := t.subscriber(), t.dial(), 256*kb/messageBytes
		requests := strings.Repeat(encoded("PUBLISH", "news", strings.Repeat("v", messageBytes)), batch)
		for range 64 * mb / (batch * messageBytes) {
			publisher.SendRaw(requests)
			t.expect(publisher, batch, ":")
			t.expect(reader, batch, "message")
		}
		testkit.Eventually(t, "only the reader is left", func() bool { return publisher.Do("PUBSUB", "NUMSUB", "news").Elements[1].Int == 1 })
	}
}

func unfinishedValues(count, valueBytes int) func(*trial) {
	return func(t *trial) {
		for range count {
			pour(t.dial(), chain(once(fmt.Sprintf("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n", valueBytes+1)), repeat(valueBytes, "v")))
		}
	}
}

func logs(fragment string) func(*trial) { return func(t *trial) { t.awaitLog(fragment) } }

func roundTrip(valueBytes int) func(*trial) {
	return yields(chain(withValue(valueBytes, "SET", "k"), oneCommand("GET", "k")), once(ok), sizedBulk(valueBytes))
}

func TestTheProxysLimitsOnAllClientsTogether(t *testing.T) {
	proxy, evicts := knowingItsCap(onProxy()), logs("hold more than max_client_memory")
	counts := func(t *trial) {
		_, metrics := t.get("/metrics")
		if strings.Contains(metrics, `evicted_total{pool="main"} 0`) || !strings.Contains(metrics, "keyway_client_connections_evicted_total") {
			t.Error("no eviction is counted")
		}
	}
	tryLimits(t, []limit{
		{"nine stalled readers, scaled down", proxy, smallMB, roundTrip(12 * mb), inTurn(stalledReaders(9, 64*kb), evicts, counts)},
		{"stalled subscribers, scaled down", proxy, smallMB, nil, stalledSubscribers(20, 64*kb)},
		{"nine stalled readers", proxy, 1024, roundTrip(250 * mb), stalledReaders(9, 256*kb)},
		{"fifty stalled readers", proxy, 1024, nil, inTurn(stalledReaders(50, 256*kb), evicts, counts)},
		{"500 stalled subscribers", proxy, 1024, nil, stalledSubscribers(500, 64*kb)},
		{"500 stalled subscribers of short messages", proxy, 1024, nil, inTurn(stalledSubscribers(500, 400), evicts)},
		{"unfinished values", proxy, 1024, nil, inTurn(unfinishedValues(20, 100*mb), evicts)},
		{"one reply", proxy, 1024, nil, after(withValue(mb, "SET", "k"), 1, inTurn(dropped(withRepeats(900, "k", "MGET"), "max_client_memory"), counts))},
	})
}

func TestTheStoresLimitsOnAllClientsTogether(t *testing.T) {
	store := knowingItsCap(onStore())
	// The commands of a reader that is behind wait, so that it gets every reply in the end.
	slowReaders := func(count, valueBytes int) func(*trial) {
		return after(withValue(valueBytes, "SET", "k"), 1, func(t *trial) {
			var readers []*testkit.Conn
			for range count {
				readers = append(readers, t.dial())
				readers[len(readers)-1].SendRaw(strings.Repeat(encoded("GET", "k"), 1000))
				readers[len(readers)-1].CloseWrite()
			}
			t.expect(readers[0], 1000, fmt.Sprint("$", valueBytes))
			readers[0].ExpectClosed()
		})
	}
	tooLarge := func(count int) func(*trial) {
		return after(withValue(mb, "SET", "k"), 1, answers(chain(withRepeats(count, "k", "MGET"), oneCommand("PING")), "does not fit in 'maxmemory-clients'", "PONG"))
	}
	tryLimits(t, []limit{
		{"stalled readers, scaled down", store, smallMB, slowReaders(4, 64*kb), nil},
		{"stalled subscribers, scaled down", store, smallMB, nil, inTurn(stalledSubscribers(20, 64*kb), logs("maxmemory-clients"))},
		{"one reply, scaled down", onStore("--maxmemory-clients", "8mb"), smallMB, nil, tooLarge(200)},
		{"nine stalled readers", store, 1024, slowReaders(9, 256*kb), nil},
		{"500 stalled subscribers", store, 1024, nil, stalledSubscribers(500, 64*kb)},
		{"unfinished values", store, 1024, nil, inTurn(unfinishedValues(20, 100*mb), logs("maxmemory-clients"))},
		{"one reply", store, 1024, nil, tooLarge(5000)},
	})
}
