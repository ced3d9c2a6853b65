package proxy_test

import (
	"context"
	"crypto/tls"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"keyway/conf"
	"keyway/internal/base/certs"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func inAnHour() time.Time { return time.Now().Add(time.Hour) }

// withTLS serves with one certificate, and requires those that authority has issued.
func withTLS(own, authority testkit.Certificate) Option {
	return func(f *Fixture) {
		config, err := certs.Files{Cert: own.CertFile, Key: own.KeyFile, CA: authority.CertFile}.Server(certs.RequiredClientAuth)
		if err != nil {
			f.T.Fatal(err)
		}
		f.Config.Security.TLS = &conf.TLS{Config: config}
	}
}

// pingOverTLS returns the certificate that a new connection is shown.
func pingOverTLS(f *Fixture, config *tls.Config) (shown []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	config = config.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		shown = state.PeerCertificates[0].Raw
		return nil
	}
	c, err := resp.DialTLS(ctx, "tcp", f.Address(), config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	_, err = c.Do("PING")
	return shown, err
}

func TestOnlyClientsWithAValidCertificateGetIn(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	f, valid := Start(t, OwnStore, WithShards(2), withTLS(authority.Issue(t, inAnHour()), authority)), authority.Issue(t, inAnHour())
	cli := exec.Command(testkit.Program(t, "redis-cli"), "-u", "rediss://"+f.Address(), "--cacert", authority.CertFile, "--cert", valid.CertFile, "--key", valid.KeyFile, "--tls", "MSET", "a", "1", "b", "2")
	if output, err := cli.CombinedOutput(); err != nil || !strings.HasSuffix(string(output), "OK\n") {
		t.Errorf("redis-cli: %v, %s", err, output)
	}
	foreign := testkit.NewCertificate(t).Client
	foreign.RootCAs = authority.Client.RootCAs
	for alert, config := range map[string]*tls.Config{
		"unknown certificate authority": foreign,
		"expired certificate":           authority.Issue(t, time.Now().Add(-time.Minute)).Client,
		"certificate required":          {RootCAs: authority.Client.RootCAs},
	} {
		if _, err := testkit.DialTLS(t, f.Address(), config).TryReceive(); err == nil || !strings.Contains(err.Error(), alert) {
			t.Errorf("got %v, want the alert %q", err, alert)
		}
	}
	if reply, err := f.Dial().TryDo("PING"); err == nil {
		t.Errorf("a plain connection got %q", reply.Raw)
	}
	f.Config.Security.TLS = nil
	if err := f.Server.Reload([]proxy.Pool{f.Pool()}); err == nil || !strings.Contains(err.Error(), "restart") {
		t.Errorf("turning TLS off gave %v", err)
	}
	reloadWith(f, WithConfig(func(pool *conf.Pool) { pool.Listen = TCP(testkit.FreeAddress(t)) }))
	f.Dial().Expect(Bulk("1"), "GET", "a")
	reloadWith(f, withTLS(valid, authority), WithConfig(func(pool *conf.Pool) { pool.Listen = TCP(testkit.FreeAddress(t)) }))
	testkit.DialTLS(t, f.Address(), valid.Client).Expect(Bulk("1"), "GET", "a")
}

func TestCertificatesRotateUnderLoad(t *testing.T) {
	t.Parallel()
	authority := testkit.NewCertificate(t)
	f, own := Start(t, OwnStore, WithShards(2), withTLS(authority.Issue(t, inAnHour()), authority)), authority.Issue(t, inAnHour())
	client := redis.NewClient(&redis.Options{Addr: f.Address(), TLSConfig: own.Client, MaxRetries: -1, DialTimeout: testkit.Patience, ReadTimeout: testkit.Patience})
	defer client.Close()
	var writers sync.WaitGroup
	var stopping atomic.Bool
	var writes atomic.Int64
	defer writers.Wait()
	defer stopping.Store(true)
	for writer := range 4 {
		writers.Go(func() {
			for want := int64(1); !stopping.Load(); want++ {
				if got, err := client.Incr(context.Background(), strconv.Itoa(writer)).Result(); got != want {
					t.Errorf("INCR gave %d, %v, want %d", got, err, want)
					return
				}
				writes.Add(1)
			}
		})
	}
	for range 5 {
		before, next := writes.Load(), authority.Issue(t, inAnHour())
		testkit.Eventually(t, "writes go on", func() bool { return writes.Load() > before+100 })
		reloadWith(f, withTLS(next, authority))
		if shown, err := pingOverTLS(f, own.Client); err != nil || string(shown) != string(next.Pair.Leaf.Raw) {
			t.Fatalf("a new connection was not shown the new certificate: %v", err)
		}
	}
}

func TestAShardWithoutAuthDoesNotHaveItsPasswordRepeated(t *testing.T) {
	t.Parallel()
	withoutAuth := func(t testing.TB) string { return testkit.StartRedis(t, "--rename-command", "AUTH", "").Addr }
	f := Start(t, withoutAuth, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.ShardPassword = "hunter2" }))
	if reply := f.Dial().Do("GET", "k").String(); !strings.Contains(reply, "unknown command 'AUTH'") || strings.Contains(reply, "hunter2") {
		t.Errorf("got %q", reply)
	}
}
