package backend_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func issue(t *testing.T, authority testkit.Certificate) testkit.Certificate {
	return authority.Issue(t, time.Now().Add(time.Hour))
}

// tlsSettings are for a server that speaks only TLS, with a certificate of its own.
func tlsSettings(t *testing.T, authority testkit.Certificate) (address string, settings []string) {
	port, own := testkit.FreePort(t), issue(t, authority)
	return testkit.Loopback(port), []string{
		"tls-port", strconv.Itoa(port), "tls-cert-file", own.CertFile, "tls-key-file", own.KeyFile,
		"tls-ca-cert-file", authority.CertFile, "tls-replication", "yes",
	}
}

func startTLSStore(t *testing.T, authority testkit.Certificate, more ...string) string {
	_, settings := tlsSettings(t, authority)
	return storetest.Start(t, slices.Concat([]string{"port", "0"}, settings, more)...)
}

// startTLSRedis returns the TLS address. The plain one only shows that it has started.
func startTLSRedis(t *testing.T, authority testkit.Certificate) string {
	address, settings := tlsSettings(t, authority)
	for index := 0; index < len(settings); index += 2 {
		settings[index] = "--" + settings[index]
	}
	testkit.StartRedis(t, append(settings, "--repl-diskless-sync-delay", "0")...).AwaitListening(t, address)
	return address
}

func pingOverTLS(t *testing.T, address string, config *tls.Config) error {
	client, err := resp.DialTLS(t.Context(), "tcp", address, config)
	if err != nil {
		return err
	}
	defer client.Close()
	_ = client.SetDeadline(time.Now().Add(testkit.Patience))
	_, err = client.Do("PING")
	return err
}

func TestRedisCLIAndGoRedisAreServedOnlyWithAValidCertificate(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	address, valid := startTLSStore(t, authority), issue(t, authority)
	stranger := testkit.NewCertificate(t)
	stranger.Client.RootCAs = authority.Client.RootCAs
	large := strings.Repeat("0123456789", 300_000)
	for name, c := range map[string]testkit.Certificate{
		"valid": valid, "wrong": stranger, "expired": authority.Issue(t, time.Now().Add(-time.Minute)),
		"none": {Client: &tls.Config{RootCAs: authority.Client.RootCAs}},
	} {
		cli := exec.Command(testkit.Program(t, "redis-cli"), "-u", "rediss://"+address, "--tls", "--cacert", authority.CertFile)
		if c.CertFile != "" {
			cli.Args = append(cli.Args, "--cert", c.CertFile, "--key", c.KeyFile)
		}
		cli.Args, cli.Stdin = append(cli.Args, "-x", "SET", name), strings.NewReader(large)
		if output, _ := cli.CombinedOutput(); (string(output) == "OK\n") != (name == "valid") {
			t.Errorf("%s: redis-cli said %q", name, output)
		}
		client := redis.NewClient(&redis.Options{Addr: address, TLSConfig: c.Client, MaxRetries: -1, ReadTimeout: testkit.Patience})
		if value, err := client.Get(t.Context(), "valid").Result(); name != "valid" && (err == nil || errors.Is(err, redis.Nil)) || name == "valid" && value != large {
			t.Errorf("%s: go-redis got %d bytes and %v", name, len(value), err)
		}
		client.Close()
	}
	testkit.DialTLS(t, address, valid.Client).Expect(":1\r\n", "DBSIZE")

	plain := testkit.Dial(t, address)
	plain.Send("PING")
	plain.ExpectClosed()
}

func TestClientCertificatesMayBeOptionalOrNotAskedFor(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	address, expired := startTLSStore(t, authority), authority.Issue(t, time.Now().Add(-time.Minute))
	c := testkit.DialTLS(t, address, authority.Client)
	for choice, want := range map[string][2]bool{"yes": {false, false}, "optional": {true, false}, "no": {true, true}} {
		c.Expect(ok, "CONFIG", "SET", "tls-auth-clients", choice)
		withNone, withExpired := pingOverTLS(t, address, &tls.Config{RootCAs: authority.Client.RootCAs}), pingOverTLS(t, address, expired.Client)
		if [2]bool{withNone == nil, withExpired == nil} != want {
			t.Errorf("%s: got %v without a certificate, and %v with an expired one", choice, withNone, withExpired)
		}
	}
}

func TestCertificatesRotateUnderLoadAndBadOnesChangeNothing(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	address := startTLSStore(t, authority)
	var isOver atomic.Bool
	var increments, connections atomic.Int64
	var load sync.WaitGroup
	stop := func() { isOver.Store(true); load.Wait() }
	defer stop()
	lasting := testkit.DialTLS(t, address, authority.Client)
	for count, step := range map[*atomic.Int64]func() error{
		&increments:  func() error { _, err := lasting.TryDo("INCR", "n"); return err },
		&connections: func() error { return pingOverTLS(t, address, authority.Client) },
	} {
		load.Go(func() {
			for ; !isOver.Load(); count.Add(1) {
				if err := step(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	expectShown := func(want testkit.Certificate) {
		t.Helper()
		incremented, connected := increments.Load(), connections.Load()
		testkit.Eventually(t, "the load to go on", func() bool { return increments.Load() > incremented && connections.Load() > connected })
		state := testkit.DialTLS(t, address, authority.Client).Conn.(interface{ ConnectionState() tls.ConnectionState }).ConnectionState()
		if !bytes.Equal(state.PeerCertificates[0].Raw, want.Pair.Leaf.Raw) {
			t.Fatal("the store shows another certificate")
		}
	}

	c, expired := testkit.DialTLS(t, address, authority.Client), authority.Issue(t, time.Now().Add(-time.Minute))
	for range 3 {
		next, inPlace := issue(t, authority), issue(t, authority)
		c.Expect(ok, "CONFIG", "SET", "tls-cert-file", next.CertFile, "tls-key-file", next.KeyFile)
		expectShown(next)
		c.ExpectError([]string{"CONFIG", "SET", "tls-cert-file", inPlace.CertFile}, "tls-cert-file", "does not match")
		c.ExpectError([]string{"CONFIG", "SET", "tls-cert-file", expired.CertFile, "tls-key-file", expired.KeyFile}, "expired at")
		c.ExpectError([]string{"CONFIG", "SET", "timeout", "7", "tls-ca-cert-file", filepath.Join(t.TempDir(), "none")}, "the CA file")
		c.Expect(storetest.Array("timeout", "0"), "CONFIG", "GET", "timeout")

		storetest.PutFile(t, next.CertFile, storetest.ReadFile(t, inPlace.CertFile))
		c.Expect(ok, "CONFIG", "SET", "timeout", "0") // Other settings do not depend on the files.
		expectShown(next)
		storetest.PutFile(t, next.KeyFile, storetest.ReadFile(t, inPlace.KeyFile))
		c.Expect(ok, "CONFIG", "SET", "tls-cert-file", next.CertFile)
		expectShown(inPlace)
	}
	stop()
	c.Expect(":"+strconv.FormatInt(increments.Load(), 10)+"\r\n", "INCRBY", "n", "0")
}

func TestReplicationOverTLSWorksBothWaysWithRedis(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	addresses := []string{startTLSRedis(t, authority), startTLSStore(t, authority), startTLSStore(t, authority), startTLSRedis(t, authority)}
	var chain []*testkit.Conn
	for _, address := range addresses {
		chain = append(chain, testkit.DialTLS(t, address, authority.Client))
	}
	first, last, large := chain[0], chain[len(chain)-1], strings.Repeat("0123456789", 300_000)
	first.Expect(ok, "SET", "in the snapshot", large)
	for index, replica := range chain[1:] {
		storetest.Follow(t, replica, addresses[index])
		storetest.AwaitText(t, chain[index], "slave0", "port="+strings.Fields(storetest.PrimaryAt(addresses[index+1]))[1]+",state=online")
	}
	first.Expect(ok, "SET", "in the stream", large)
	storetest.AwaitCatchUp(t, first, last)
	for _, primary := range chain[:len(chain)-1] {
		primary.Expect(":1\r\n", "CLIENT", "KILL", "TYPE", "replica")
		first.Do("INCR", "missed")
	}
	first.Expect(":1\r\n", "WAIT", "1", "0")
	storetest.AwaitCatchUp(t, first, last)
	last.Expect(storetest.Array(large, large, "3"), "MGET", "in the snapshot", "in the stream", "missed")
	for _, primary := range chain[:len(chain)-1] {
		storetest.ExpectSyncs(t, primary, 1, 1)
	}
}

func TestAReplicaChecksItsPrimaryAndMayShowAnotherCertificate(t *testing.T) {
	t.Parallel()
	ours, theirs := testkit.NewCertificate(t), testkit.NewCertificate(t)
	primary := startTLSStore(t, theirs)
	c := testkit.DialTLS(t, startTLSStore(t, ours, "replicaof", storetest.PrimaryAt(primary)), ours.Client)
	storetest.AwaitText(t, c, "master_link_error", "unknown authority")
	c.Expect(ok, "CONFIG", "SET", "tls-ca-cert-file", theirs.CertFile, "tls-client-cert-file", theirs.CertFile, "tls-client-key-file", theirs.KeyFile)
	storetest.AwaitText(t, c, "master_link_status", "up")
}

func TestMigrateUsesTLSWhenToldTo(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	c, target := testkit.DialTLS(t, startTLSStore(t, authority), authority.Client), startTLSStore(t, authority)
	migrate := strings.Fields("MIGRATE " + storetest.PrimaryAt(target) + " k 0 60000")
	storetest.MustDo(t, c, "SET k v")
	c.ExpectError(migrate, "IOERR")
	storetest.MustDo(t, c, "CONFIG SET tls-cluster yes")
	c.Expect(ok, migrate...)
	testkit.DialTLS(t, target, authority.Client).Expect("$1\r\nv\r\n", "GET", "k")
}

func TestANewTLSClientCanKillASlowScript(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	address := startTLSStore(t, authority, "busy-reply-threshold", "1")
	stuck, watcher := testkit.DialTLS(t, address, authority.Client), testkit.DialTLS(t, address, authority.Client)
	storetest.MustDo(t, watcher, "PING")
	stuck.Send("EVAL", "while true do end", "0")
	testkit.Eventually(t, "the store to be busy", func() bool { return watcher.Do("PING").Err() != nil })
	testkit.DialTLS(t, address, authority.Client).Expect(ok, "SCRIPT", "KILL")
	if reply := stuck.Receive(); !strings.Contains(reply.String(), "killed") {
		t.Errorf("got %q", reply.Raw)
	}
}
