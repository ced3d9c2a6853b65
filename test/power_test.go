package test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// haltScript logs how far the store has synced, and never ends. So no reply leaves
// afterwards that could tell anybody of a later sync.
const haltScript = `
local unsynced = string.match(redis.call('INFO', 'persistence'), 'aof_unsynced_bytes:(%d+)') or 0
redis.log(redis.LOG_WARNING, ARGV[1] .. '_' .. unsynced .. '_')
while true do end`

// haltedStore is a store that has lost power, and has yet to be killed.
type haltedStore struct {
	pid int
	// droppedBytes are those of its log that it had not synced.
	droppedBytes int64
}

// halt stops a store, and leaves its files as a power loss might: without the bytes that it
// has not synced. Its log goes to logger's output. Snapshots need no such care, since they
// are synced before they get their names.
func halt(t *testing.T, address string, logger *testkit.Process) haltedStore {
	t.Helper()
	c := testkit.Dial(t, address)
	defer c.Close()
	pid, err := strconv.Atoi(resp.InfoFields(c.Do("INFO", "server").String())["process_id"])
	must(t, err)
	dir, _ := c.Do("CONFIG", "GET", "dir").Field("dir")
	token := rand.Text()
	c.Send("EVAL", haltScript, "0", token)
	var logged []string
	pattern := regexp.MustCompile(token + `_(\d+)_`)
	testkit.Eventually(t, "the store halts", func() bool { logged = pattern.FindStringSubmatch(logger.Output()); return logged != nil })
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	testkit.AwaitStopped(pid)
	unsynced, err := strconv.ParseInt(logged[1], 10, 64)
	must(t, err)
	if unsynced > 0 {
		folder := filepath.Join(dir.String(), "appendonlydir")
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(logger.Dir, folder)
		}
		entries := strings.Split(strings.TrimSpace(readFile(t, filepath.Join(folder, "appendonly.aof.manifest"))), "\n")
		tail := filepath.Join(folder, strings.Fields(entries[len(entries)-1])[1])
		file, err := os.Stat(tail)
		must(t, err)
		must(t, os.Truncate(tail, file.Size()-unsynced))
	}
	return haltedStore{pid, unsynced}
}

// cutPower kills a keyway-backend as a power loss would. Restart brings it back.
func cutPower(t *testing.T, store *testkit.Redis) (droppedBytes int64) {
	t.Helper()
	halted := halt(t, store.Addr, store.Process)
	store.Kill()
	return halted.droppedBytes
}

// cutShardPower does that to an embedded shard, which the proxy then starts again.
func (k *keyway) cutShardPower(address string) (droppedBytes int64) {
	k.t.Helper()
	halted := halt(k.t, address, k.Process)
	must(k.t, syscall.Kill(halted.pid, syscall.SIGKILL))
	return halted.droppedBytes
}

// cutPower does that to the proxy's machine: to it, and to the placement's embedded shards.
func (k *keyway) cutPower() {
	k.t.Helper()
	var halted []haltedStore
	for _, shard := range k.pool().Shards {
		if shard.Embedded {
			halted = append(halted, halt(k.t, shard.Address, k.Process))
		}
	}
	k.Signal(syscall.SIGSTOP) // Or it would restart them.
	for _, store := range halted {
		must(k.t, syscall.Kill(store.pid, syscall.SIGKILL))
	}
	k.Kill()
}

func TestAPowerLossTakesWhatIsNotSyncedAndNoMore(t *testing.T) {
	t.Parallel()
	store := startStore(t, "--appendonly", "yes", "--appendfsync", "no")
	c := testkit.Dial(t, store.Addr)
	c.Expect(ok, "SET", "synced", "v")
	c.Do("WAITAOF", "1", "0", "0")
	c.Expect(ok, "SET", "unsynced", "v")
	expectEqual(t, cutPower(t, store), int64(len(resp.AppendCommand(nil, "SET", "unsynced", "v"))))
	store.Restart(t)
	awaitLoaded(t, store)
	testkit.Dial(t, store.Addr).Expect("*1\r\n"+bulk("synced"), "KEYS", "*")
}
