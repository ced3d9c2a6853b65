package blocking

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
)

// Redis serves a key's waiters before it runs the next command. Here that takes some round trips, so a
// command that could see or take their elements yields: it waits until their line has been looked at.

const (
	// maxYield is for a line whose first is stuck, perhaps on another key's shard.
	maxYield      = time.Second
	filterBuckets = 1 << 12
)

var filterSeed = maphash.MakeSeed()

// keyFilter counts lines by the hash of their key, so that commands on other keys take no lock.
type keyFilter [filterBuckets]atomic.Int32

func (f *keyFilter) count(key string, change int32) {
	f[maphash.String(filterSeed, key)%filterBuckets].Add(change)
}

func (f *keyFilter) mayHave(key []byte) bool {
	return f[maphash.Bytes(filterSeed, key)%filterBuckets].Load() > 0
}

var yielders = func() []bool {
	// Producers send these in pipelines, which yielding would break up.
	producing := []string{"lpush", "rpush", "zadd", "zincrby", "expire", "pexpire", "expireat", "pexpireat"}
	takingEntries := []string{"xreadgroup", "xdel", "xdelex", "xackdel", "xgroup|setid", "xgroup|destroy"}
	table := make([]bool, command.Count())
	for spec := range command.All() {
		touches := spec.Group == "list" || spec.Group == "sorted-set" || spec.Group == "generic" || slices.Contains(takingEntries, spec.Name)
		table[spec.ID] = spec == call.Exec || touches && spec.HasKeys() && !slices.Contains(producing, spec.Name)
	}
	return table
}()

// MayYield reports whether [Lines.Ahead] can find anything for a command.
func MayYield(spec *command.Spec) bool { return yielders[spec.ID] }

// Ahead names some lines that a command must yield to.
type Ahead []lineID

// add leaves out the readers of a stream, who are served only after their line has settled.
func (a *Ahead) add(l *line) {
	if l != nil && l.waiting > 0 && l.kind != readsStream {
		*a = append(*a, l.lineID)
	}
}

// Ahead returns the lines in which clients wait for the keys of a command.
func (ls *Lines) Ahead(p *pool.Pool, database int, cmd *call.Call) (ahead Ahead) {
	if cmd.Blocks() { // It gets in line itself.
		return nil
	}
	for each, key := range cmd.Keys() {
		if !MayYield(each.Spec) || !ls.keys.mayHave(key) {
			continue
		}
		id := keyID{p.Home(key).Shared, database, string(key)}
		ls.mutex.Lock()
		if each.Spec == xreadgroup { // Other groups do not notice it.
			ahead.add(ls.lines[lineID{id, readsGroup, string(each.Args[streamOptionsOf(each).group])}])
		} else {
			for l := range ls.byKey[id] {
				ahead.add(l)
			}
		}
		ls.mutex.Unlock()
	}
	return ahead
}

// yield is a command that waits for a line to settle after so many changes.
type yield struct {
	changes uint64
	release func()
}

// Yield returns a set that is resumed once the waiters in some lines have had what is there now.
func (ls *Lines) Yield(loop *pool.Loop, ahead Ahead) link.Waiters {
	waiters, missing := link.Waiters{}, len(ahead)
	timer := loop.NewTimer(waiters.ResumeAll)
	timer.Reset(maxYield)
	settled := func() {
		if missing--; missing == 0 {
			timer.Stop()
			waiters.ResumeAll()
		}
	}
	release := func() { loop.Post(settled) }
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, id := range ahead {
		if l := ls.lines[id]; l != nil && l.waiting > 0 {
			l.noteChange()
			l.yields = append(l.yields, yield{l.changes, release})
		} else {
			release()
		}
	}
	return waiters
}

func (l *line) releaseYields() {
	for len(l.yields) > 0 && (l.waiting == 0 || l.yields[0].changes <= l.settledAt) {
		l.yields[0].release()
		l.yields[0], l.yields = yield{}, l.yields[1:]
	}
}
