// Package crossing counts the transactions and scripts whose keys are on several shards, and finds the prefix that would keep them on one.
package crossing

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"keyway/hotkey"
	"keyway/proxy/internal/call"
)

const (
	// window is half the time that the counts cover.
	window = 30 * time.Second
	// A loop keeps so many kinds, each with so many clients. A newcomer takes the place of the rarest.
	maxKinds   = 256
	maxClients = 8
	// maxNames of a transaction's commands tell its kind.
	maxNames       = 8
	maxPrefixBytes = 64
	// separators end the parts of a key's name.
	separators = ":/.|#-_"
)

// Prefix is what some keys have in common. The zero value has seen none.
type Prefix struct {
	common []byte
	isSet  bool
}

// Add takes in a key, whose bytes must not change afterwards. A nil key stands for all. An empty one is a script's way to pass none.
func (p *Prefix) Add(key []byte) {
	if len(key) == 0 && key != nil {
		return
	}
	if !p.isSet {
		p.common, p.isSet = key[:min(len(key), maxPrefixBytes)], true
	}
	p.narrow(key)
}

func (p *Prefix) narrow(key []byte) {
	same := 0
	for same < min(len(p.common), len(key)) && p.common[same] == key[same] {
		same++
	}
	p.common = p.common[:same]
}

// whole leaves out a last part that the keys only begin alike.
func (p Prefix) whole() []byte { return p.common[:bytes.LastIndexAny(p.common, separators)+1] }

// Crossing is one kind of transaction, command or script.
type Crossing struct {
	// Name is its commands, as in "multi hset lpush", with the digest or name of a script.
	Name hotkey.Name `json:"name"`
	// PerSecond is its rate over the last minute at most, and Mean the time from its arrival to its reply.
	PerSecond float64       `json:"per_second"`
	Mean      time.Duration `json:"mean_ns"`
	// Clients has the rates of those that send it most.
	Clients map[string]float64 `json:"clients"`
	// Prefix would keep all its keys together if it were pinned. It is empty if there is none such.
	Prefix hotkey.Name `json:"prefix"`
}

// Table is one loop's crossings in one pool. The zero value is ready.
type Table struct {
	current, previous map[string]*tally
	// began is the start of the counts, and turned that of the current window.
	began, turned time.Duration
	name          []byte
}

type tally struct {
	name    string
	count   int
	took    time.Duration
	clients map[string]int
	prefix  Prefix
}

func (t *Table) turn(now time.Duration) {
	switch age := now - t.turned; {
	case t.current == nil || age >= 2*window:
		t.current, t.previous, t.began, t.turned = map[string]*tally{}, nil, now, now
	case age >= window:
		t.current, t.previous, t.began, t.turned = map[string]*tally{}, t.current, t.turned, now
	}
}

// Note counts one that has been answered. Those whose keys begin with different words are different kinds.
func (t *Table) Note(cmd *call.Call, prefix Prefix, client string, took, now time.Duration) {
	t.turn(now)
	t.name = appendName(t.name[:0], cmd)
	nameBytes, common := len(t.name), prefix.whole()
	t.name = append(append(t.name, 0), common[:bytes.IndexAny(common, separators)+1]...)
	kind := t.current[string(t.name)]
	if kind == nil {
		makeRoom(t.current, maxKinds, func(other *tally) int { return other.count })
		kind = &tally{name: string(t.name[:nameBytes]), clients: map[string]int{}, prefix: Prefix{bytes.Clone(common), true}}
		t.current[string(t.name)] = kind
	}
	if kind.clients[client] == 0 {
		makeRoom(kind.clients, maxClients, func(count int) int { return count })
	}
	kind.count, kind.took = kind.count+1, kind.took+took
	kind.clients[client]++
	kind.prefix.narrow(common)
}

func makeRoom[T any](in map[string]T, limit int, count func(T) int) {
	if len(in) < limit {
		return
	}
	rarest, least := "", -1
	for name, each := range in {
		if least < 0 || count(each) < least {
			rarest, least = name, count(each)
		}
	}
	delete(in, rarest)
}

// word is one command in a name. A script is the same by its source and by its digest.
type word struct{ command, script string }

func wordFor(cmd *call.Call) word {
	switch {
	case call.Has(cmd.Spec, call.CallsFunction):
		return word{"function ", cmd.ScriptName()}
	case call.Has(cmd.Spec, call.RunsScript):
		return word{"script ", cmd.ScriptName()}
	}
	return word{command: cmd.Spec.Name}
}

func appendName(name []byte, cmd *call.Call) []byte {
	if cmd.Spec == call.Exec {
		name = append(name, "multi "...)
	}
	var named [maxNames]word
	count := 0
	for each := range cmd.Commands() {
		w := wordFor(each)
		if slices.Contains(named[:count], w) {
			continue
		}
		if count == maxNames {
			return append(name, "..."...)
		}
		named[count], count, name = w, count+1, append(append(append(name, w.command...), w.script...), ' ')
	}
	return bytes.TrimSuffix(name, []byte(" "))
}

// List returns the loop's kinds, some of them twice. [Merge] adds them up.
func (t *Table) List(now time.Duration) (list []Crossing) {
	t.turn(now)
	seconds := max(now-t.began, time.Second).Seconds()
	for _, kinds := range []map[string]*tally{t.current, t.previous} {
		for _, kind := range kinds {
			c := Crossing{hotkey.Name(kind.name), float64(kind.count) / seconds, kind.took / time.Duration(kind.count), map[string]float64{}, hotkey.Name(kind.prefix.whole())}
			for client, count := range kind.clients {
				c.Clients[client] = float64(count) / seconds
			}
			list = append(list, c)
		}
	}
	return list
}

// Merge adds up the crossings of one kind, from any loops or proxies. The most frequent come first.
func Merge(all []Crossing) (merged []Crossing) {
	type kind struct{ name, word hotkey.Name }
	places := map[kind]int{}
	for _, c := range all {
		of := kind{c.Name, c.Prefix[:strings.IndexAny(string(c.Prefix), separators)+1]}
		if _, known := places[of]; !known {
			places[of], merged = len(merged), append(merged, Crossing{Name: c.Name, Prefix: c.Prefix, Clients: map[string]float64{}})
		}
		sum := &merged[places[of]]
		common := Prefix{[]byte(sum.Prefix), true}
		common.narrow([]byte(c.Prefix))
		sum.Prefix, sum.PerSecond = hotkey.Name(common.whole()), sum.PerSecond+c.PerSecond
		sum.Mean += time.Duration(float64(c.Mean-sum.Mean) * c.PerSecond / sum.PerSecond)
		for client, rate := range c.Clients {
			sum.Clients[client] += rate
		}
	}
	slices.SortFunc(merged, func(a, b Crossing) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Prefix, b.Prefix))
	})
	return merged
}
