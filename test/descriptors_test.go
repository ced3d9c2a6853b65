package test

import (
	"os/exec"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

func TestAFloodOfClientsLeavesDescriptorsForWaitsWatchesAndMoves(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		for _, flood := range []string{"PING", "CLIENT TRACKING ON", "BLPOP never 0"} {
			k, added := newKeyway(t), start(t)
			serve := k.serveCommand(k.poolFlags(shardsOn(start(t)))...)
			limited := exec.Command(testkit.Program(t, "prlimit"), append([]string{"--nofile=400"}, serve.Args...)...)
			limited.Dir, limited.Env = serve.Dir, append(serve.Environ(), "GOMAXPROCS=2")
			k.launch(limited)

			c := k.dial()
			c.Expect("+PONG\r\n", "PING")
			var flooders []*testkit.Conn
			for {
				flooder := k.dial()
				if reply, err := flooder.TryDo("PING"); err != nil || reply.Err() != nil {
					expectIn(t, string(reply.Raw), "max number of clients reached")
					break
				}
				flooders = append(flooders, flooder)
			}
			for _, flooder := range flooders {
				flooder.Send(strings.Fields(flood)...)
			}
			if strings.HasPrefix(flood, "BLPOP") {
				testkit.Eventually(t, "all are blocked", func() bool { return strings.Count(c.Do("CLIENT", "LIST").String(), "flags=b") == len(flooders) })
			} else {
				for _, flooder := range flooders {
					flooder.Receive()
				}
			}

			c.Expect("*-1\r\n", "BLPOP", "queue", "0.01")
			c.Expect(ok, "WATCH", "k")
			k.operate("shard", "add", "added", added.Addr)
			c.Expect("*-1\r\n", "BLPOP", "queue", "0.01")
			k.Kill()
		}
	})
}
