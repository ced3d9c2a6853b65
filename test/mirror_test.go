package test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func (k *keyway) mirror() (mirror admin.Mirror) {
	_, body := k.get("/api/v1/mirror")
	decode(k.t, body, &mirror)
	return mirror
}

func (k *keyway) awaitMirror() admin.Mirror {
	testkit.Eventually(k.t, "the mirror has caught up", func() bool { return k.mirror().QueuedBytes == 0 })
	return k.mirror()
}

// The mirror is frozen and has no timeout, so a client that waited for it would never be answered.
func TestAStalledMirrorCostsClientsNothing(t *testing.T) {
	t.Parallel()
	const clients, batches, pipeline, valueBytes, queueBytes = 4, 40, 50, 8 << 10, 32 << 20
	ours, _ := stockShards(t, 2)
	theirs, shadows := stockShards(t, 1)
	k := newKeyway(t)
	k.Process = testkit.Start(t, k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", fmt.Sprintf(
		"loops: 2\npools:\n- {name: main, listen: %q, mirror: {pool: shadow, commands: both}, %s}\n- {name: shadow, listen: %q, timeout: 0, %s}\n",
		k.address, ours, testkit.FreeAddress(t), theirs))))
	k.AwaitListening(t, k.address)
	k.AwaitListening(t, k.adminAddr)
	c := k.dial()
	c.Do("SET", "before", "1")
	k.awaitMirror()

	shadows[0].Signal(syscall.SIGSTOP)
	var load sync.WaitGroup
	for client := range clients {
		conn, key := k.dial(), "k"+strconv.Itoa(client)
		batch := strings.Repeat(string(resp.AppendCommand(resp.AppendCommand(nil, "SET", "v"+key, strings.Repeat("v", valueBytes)), "INCR", key)), pipeline)
		load.Go(func() {
			for n := range 2 * batches * pipeline {
				if n%(2*pipeline) == 0 {
					_, _ = conn.Write([]byte(batch)) // A failure shows in the replies.
				}
				if reply, err := conn.TryReceive(); err != nil || reply.Err() != nil || n%2 == 1 && reply.Int != int64(n/2+1) {
					t.Errorf("reply %d is %q: %v", n, reply.Raw, err)
					return
				}
			}
		})
	}
	load.Wait()
	if stalled := k.mirror(); stalled.QueuedBytes > queueBytes || stalled.Outcomes["dropped"] == 0 || stalled.Outcomes["matched"] != 1 {
		t.Fatalf("while the mirror is stalled: %+v", stalled)
	}

	shadows[0].Signal(syscall.SIGCONT)
	var counted uint64
	for _, count := range k.awaitMirror().Outcomes {
		counted += count
	}
	if sent := uint64(1 + 2*clients*batches*pipeline); counted != sent {
		t.Errorf("%d of %d commands are counted", counted, sent)
	}

	c.Do("SET", "after\n", "secret")
	k.awaitMirror()
	testkit.Dial(t, shadows[0].Addr).Expect(":1\r\n", "DEL", "after\n")
	c.Do("GET", "after\n")
	k.awaitMirror()
	var shown admin.Mirror
	decode(t, k.operate("mirror", "--json"), &shown)
	if last := shown.Samples[len(shown.Samples)-1]; shown.Pool != "main" || last.Key != "after\n" || last.MirrorReply != "null" {
		t.Errorf("keyway mirror --json shows %+v", shown)
	}
	expectIn(t, k.operate("mirror"), "pool main mirrors reads and writes of 100% of its keys to shadow", "dropped", `after\n`, "6-byte string")
	expectIn(t, k.operate("mirror", "--pool", "shadow"), "pool shadow has no mirror")
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_mirror_queued_bytes{mirror="shadow",pool="main"} 0`, `keyway_mirror_problem{mirror="shadow",pool="main"} 0`,
		fmt.Sprintf(`keyway_mirror_commands_total{mirror="shadow",outcome="dropped",pool="main"} %d`, shown.Outcomes["dropped"]))
}
