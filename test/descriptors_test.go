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

func TestClientsThatWatchOrWaitForEverGiveWayToOthers(t *testing.T) {
	t.Parallel()
	for _, short := range []string{"descriptors", "maxclients"} {
		for _, flood := range []string{"WATCH", "WAIT"} {
			t.Run(short+" and "+flood, func(t *testing.T) {
				k, limit, maxClients := newKeyway(t), "--nofile=200", "10000"
				if short == "maxclients" {
					limit, maxClients = "--nofile=1000", "30"
				}
				serve := k.serveCommand(k.poolFlags(shardsOn(startQuickRedis(t, "--maxclients", maxClients)))...)
				limited := exec.Command(testkit.Program(t, "prlimit"), append([]string{limit}, serve.Args...)...)
				limited.Dir, limited.Env = serve.Dir, append(serve.Environ(), "GOMAXPROCS=1")
				k.launch(limited)

				c := k.dial()
				var flooders []*testkit.Conn
				for range 100 {
					flooders = append(flooders, k.dial())
					flooders[len(flooders)-1].Expect("+PONG\r\n", "PING")
				}
				for _, flooder := range flooders {
					if flooder.Do("WATCH", "k"); flood == "WAIT" { // It gets the same link.
						flooder.SendRaw("UNWATCH\r\nWAIT 1 0\r\n")
						flooder.ExpectReplies(ok)
					}
				}

				c.Expect(ok, "WATCH", "k")
				c.SendRaw("MULTI\r\nSET other v\r\nEXEC\r\nSELECT 1\r\nSET k v\r\n") // The last needs a new shared link.
				c.ExpectReplies(ok, "+QUEUED\r\n", "*1\r\n"+ok, ok, ok)
				if oldest := flooders[0]; flood == "WAIT" {
					expectIn(t, oldest.Receive().String(), "its connection was needed for another client")
				} else {
					oldest.SendRaw("MULTI\r\nEXEC\r\n")
					oldest.ExpectReplies(ok, "*-1\r\n")
				}
			})
		}
	}
}
