package script_test

import (
	"bytes"
	"log/slog"
	"testing"

	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// host answers every command with its arguments.
type host struct{ targets script.Targets }

func (*host) Call(args [][]byte, _ resp.Protocol) ([]byte, error) {
	return resp.AppendCommand(nil, args...), nil
}
func (*host) Allows([][]byte) (allowed, known bool) { return true, true }
func (h *host) PropagateTo(targets script.Targets)  { h.targets = targets }
func (*host) Log(slog.Level, string)                {}
func (*host) Interrupt() error                      { return nil }
func (*host) MaxMemoryBytes() int64                 { return 1 << 30 }

func TestAScriptRunsOnAnyHost(t *testing.T) {
	t.Parallel()
	var h host
	engine := script.New(&h, script.Options{RedisVersion: "7.2.0"})
	program, err := engine.CompileScript([]byte("redis.set_repl(redis.REPL_REPLICA) return redis.call('SET', KEYS[1], ARGV[1] + 1)"))
	if err != nil {
		t.Fatal(err)
	}
	out := reply.Writer{Protocol: resp.RESP2}
	failure := engine.Run(program, [][]byte{[]byte("k")}, [][]byte{[]byte("41")}, &out)
	if want := resp.AppendCommand(nil, "SET", "k", "42"); failure != nil || !bytes.Equal(out.Bytes, want) || h.targets != script.ToReplicas {
		t.Errorf("got %q with the failure %v and the targets %d", out.Bytes, failure, h.targets)
	}
}
