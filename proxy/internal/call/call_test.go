package call_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/proxy/internal/call"
)

func keysOf(cmd *call.Call) (keys []string) {
	for each, key := range cmd.Keys() {
		keys = append(keys, each.Spec.Name+" "+string(key))
	}
	return keys
}

func TestTheFootprintOfExecIsThatOfItsTransaction(t *testing.T) {
	t.Parallel()
	flush := call.New("FUNCTION", "FLUSH")
	flush.AtProxy = true
	exec := call.Transaction(call.New("MGET", "a", "b"), flush)
	if keys := keysOf(exec.Clone()); !slices.Equal(keys, []string{"mget a", "mget b"}) || exec.Writes() {
		t.Errorf("its keys are %q, and it writes: %v", keys, exec.Writes())
	}
	if exec.Queued = append(exec.Queued, call.New("EVAL", "return 1", "1", "c")); !exec.Writes() {
		t.Error("a transaction with a script does not count as a write")
	}
}

func TestACallThatIsResetForgetsItsKeys(t *testing.T) {
	t.Parallel()
	cmd, next := call.New("MSET", "a", "1", "b", "2"), call.New("GET", "c")
	keysOf(cmd)
	if cmd.Reset(next.Spec, next.Args, next.Encoded); !slices.Equal(keysOf(cmd), []string{"get c"}) {
		t.Errorf("its keys are %q", keysOf(cmd))
	}
}

func TestOnlyACommandThatNamesATimeoutBlocks(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]bool{"BLPOP a 0": true, "BLMPOP 0 1 a LEFT": true, "XREAD BLOCK 0 STREAMS s $": true, "XREAD STREAMS s 0": false, "LPOP a": false} {
		if got := call.New(strings.Fields(line)...).Blocks(); got != want {
			t.Errorf("%s blocks: %v", line, got)
		}
	}
}
