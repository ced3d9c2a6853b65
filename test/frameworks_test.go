package test

import (
	"io"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestRedisPy(t *testing.T) {
	t.Parallel()
	runFramework(t, python(t, "redis"), "-B", "testdata/python/redis_py.py")
}

func TestCelery(t *testing.T) {
	t.Parallel()
	runFramework(t, python(t, "celery, redis"), "-B", "testdata/python/celery_tasks.py")
}

func TestRQ(t *testing.T) {
	t.Parallel()
	runFramework(t, python(t, "rq"), "-B", "testdata/python/rq_jobs.py")
}

func TestDjangoRedis(t *testing.T) {
	t.Parallel()
	runFramework(t, python(t, "django_redis"), "-B", "testdata/python/django_cache.py")
}

func TestSidekiq(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "sidekiq")
	runFramework(t, testkit.Program(t, "ruby"), "testdata/sidekiq_jobs.rb")
}

// python returns an interpreter that has a module. Debian's packages are for its own.
func python(t *testing.T, module string) string {
	t.Helper()
	for _, candidate := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(candidate, "-c", "import "+module).Run() == nil {
			return candidate
		}
	}
	testkit.Missing(t, "no python3 has the module "+module)
	return ""
}

// runFramework gives a script the port of a pool of four shards with default settings.
func runFramework(t *testing.T, interpreter string, args ...string) {
	t.Helper()
	if testing.Short() {
		t.Skip("the frameworks take seconds to start and stop")
	}
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		t.Parallel() // Most of the time goes to waiting for the frameworks' own timers.
		port := forbidErrors(t, startKeyway(t, shards).address)
		expectIn(t, run(t, exec.Command(interpreter, append(slices.Clone(args), port)...)), "passed")
	})
}

// forbidErrors relays a new port to a server, and fails the test for any error in its replies.
// Libraries swallow some, and no metric counts those inside the reply to EXEC.
func forbidErrors(t *testing.T, address string) (port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() {
				defer client.Close()
				server, err := net.Dial("tcp", address)
				if err != nil {
					t.Error(err)
					return
				}
				relays.Go(func() {
					_, _ = io.Copy(server, client) // It ends when either side hangs up.
					server.Close()
				})
				replies := resp.NewClient(teeConn{server, client})
				for reply, err := replies.Receive(); err == nil; reply, err = replies.Receive() {
					expectNoErrorIn(t, reply)
				}
			})
		}
	})
	return portOf(listener.Addr().String())
}

// teeConn passes on all that is read from it.
type teeConn struct {
	net.Conn
	to io.Writer
}

func (c teeConn) Read(data []byte) (int, error) { return io.TeeReader(c.Conn, c.to).Read(data) }

func expectNoErrorIn(t *testing.T, reply resp.Value) {
	t.Helper()
	// NOSCRIPT is how a client learns that it must load a script. Redis 7.2 does not know ioredis's subcommand either.
	if err := reply.Err(); err != nil && !strings.HasPrefix(err.Error(), "NOSCRIPT") && !strings.Contains(err.Error(), "'MAINT_NOTIFICATIONS'") {
		t.Errorf("the proxy answered: %v", err)
	}
	for _, element := range reply.Elements {
		expectNoErrorIn(t, element)
	}
}
