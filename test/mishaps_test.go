package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const mishapKeys = 300

// unluckyPool has moves interrupted by kills, lost state, renames and power losses, and
// knows which values each key may have afterwards.
type unluckyPool struct {
	*keyway
	random *rand.Rand
	name   string
	// shards is the config's setting, and present the one for the shards before the last move.
	shards, present string
	// stores is empty if the shards are embedded.
	stores []*testkit.Redis
	// history has each key's last durable value and all written since. "" stands for none.
	history [mishapKeys][]string
	writes  int
	added   int
}

func TestNoMishapLosesADurableKey(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_MISHAPS"), "8"))
	must(t, err)
	seed, _ := strconv.ParseUint(os.Getenv("KEYWAY_MISHAP_SEED"), 10, 64)
	for i, kind := range []string{"embedded", "stores"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			testkit.Busy(t)
			p := &unluckyPool{keyway: newKeyway(t), random: rand.New(rand.NewPCG(seed, uint64(i))), name: "first", shards: "embedded: 2"}
			if kind == "stores" {
				p.shards = shardList("a", p.addStore(), "b", p.addStore())
			}
			p.serve()
			p.awaitLabels()
			mishaps := []func(){p.Kill, p.loseState, p.rename, p.losePower}
			for round := range rounds {
				p.write()
				if round%2 == 0 {
					p.sync()
					p.write()
				}
				p.beginMove()
				// Each kind comes in turn, and may bring a second.
				which := round % len(mishaps)
				mishaps[which]()
				if second := p.random.IntN(2 * len(mishaps)); second < len(mishaps)-1 {
					mishaps[second]()
				}
				p.serve()
				p.verify(which == len(mishaps)-1)
			}
		})
	}
}

// addStore starts one that syncs only when somebody makes it.
func (p *unluckyPool) addStore() (address string) {
	p.stores = append(p.stores, startStore(p.t, "--appendonly", "yes", "--appendfsync", "no"))
	return p.stores[len(p.stores)-1].Addr
}

func (p *unluckyPool) serve() { p.start(p.poolFlags("name: " + p.name + ", " + p.shards)...) }

// Kill is that of the proxy's present process.
func (p *unluckyPool) Kill() { p.keyway.Kill() }

func (p *unluckyPool) write() {
	c := p.dial()
	defer c.Close()
	for key := range p.history {
		if p.history[key] == nil {
			p.history[key] = []string{""}
		}
		value := ""
		switch p.random.IntN(5) {
		case 0:
			must(p.t, c.Do("DEL", strconv.Itoa(key)).Err())
		case 1, 2:
			p.writes++
			value = strconv.Itoa(p.writes)
			c.Expect(ok, "SET", strconv.Itoa(key), value)
		default:
			continue
		}
		p.history[key] = append(p.history[key], value)
	}
}

// sync makes every key's present value durable.
func (p *unluckyPool) sync() {
	for _, shard := range p.pool().Shards {
		c := testkit.Dial(p.t, shard.Address)
		c.Expect(ok, "SET", "sync", "")
		c.Expect(":1\r\n", "DEL", "sync")
		c.Do("WAITAOF", "1", "0", "0")
		expectEqual(p.t, resp.InfoFields(c.Do("INFO", "persistence").String())["aof_unsynced_bytes"], "0")
		c.Close()
	}
	for key, values := range p.history {
		p.history[key] = values[len(values)-1:]
	}
}

// beginMove returns once a move has reached a random phase, or has ended.
func (p *unluckyPool) beginMove() {
	shards := p.pool().Shards
	var pairs []string
	for _, shard := range shards {
		pairs = append(pairs, shard.Name, shard.Address)
	}
	p.present = shardList(pairs...)
	move := []string{"shard", "remove", shards[p.random.IntN(len(shards))].Name}
	if len(shards) < 2+p.random.IntN(3) {
		p.added++
		if move = []string{"shard", "add", fmt.Sprint("new", p.added)}; p.stores != nil {
			move = append(move, p.addStore())
		}
	}
	phase := state.Phase(p.random.IntN(int(state.Undoing) + 1))
	p.t.Logf("%q is cut short in or after phase %d", move, phase)
	p.operate(append(move, "--detach")...)
	testkit.Eventually(p.t, "the move is that far", func() bool {
		var status admin.JobStatus
		_, body := p.get("/api/v1/job")
		decode(p.t, body, &status)
		return status.Running == nil || status.Running.Phase >= phase
	})
}

// rename also brings the config up to date, since former servers lead only to a pool of the name that they know.
func (p *unluckyPool) rename() {
	if p.Kill(); p.stores != nil {
		p.shards = p.present
	}
	p.name += "x"
}

func (p *unluckyPool) losePower() {
	if p.stores == nil {
		p.cutPower()
		return
	}
	p.Signal(syscall.SIGSTOP)
	for _, store := range p.stores {
		cutPower(p.t, store)
		store.Restart(p.t)
		awaitLoaded(p.t, store)
	}
	p.Kill()
}

// verify waits for the move's end. Only a power loss may have taken writes, and no durable one.
func (p *unluckyPool) verify(lostPower bool) {
	testkit.Eventually(p.t, "the move has ended and left nothing behind", func() bool {
		pool := p.pool()
		return pool.Job == nil && len(pool.Strays) == 0
	})
	c := p.dial()
	defer c.Close()
	present := 0
	for key, values := range p.history {
		allowed := values[len(values)-1:]
		if lostPower {
			allowed = values
		}
		reply := c.Do("GET", strconv.Itoa(key))
		if reply.Err() != nil || !slices.Contains(allowed, reply.String()) {
			p.t.Fatalf("key %d is %q, want one of %q", key, reply.Raw, allowed)
		}
		if p.history[key] = append(values, reply.String()); reply.String() != "" {
			present++
		}
	}
	c.Expect(fmt.Sprintf(":%d\r\n", present), "DBSIZE")
}
