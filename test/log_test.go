package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

func TestAShardThatFlapsDoesNotFillTheLog(t *testing.T) {
	t.Parallel()
	relay := testkit.NewRelay(t, startStore(t).Addr)
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", relay.Addr))
	c := k.dial()
	for range 20 {
		relay.Down()
		c.ExpectError([]string{"GET", "k"}, "is unavailable")
		relay.Up()
		testkit.Eventually(t, "the shard answers", func() bool { return c.Do("GET", "k").Null })
	}
	k.Signal(syscall.SIGTERM)
	k.ExitCode(t)
	if down, up := strings.Count(k.Output(), "shard is not answering"), strings.Count(k.Output(), "shard is answering again"); up == 0 || up > down {
		t.Errorf("the log has %d recoveries for %d failures", up, down)
	}
}
