// Package tuning keeps what CONFIG SET has set on a pool, and gives it to each of the pool's servers.
//
// Redis forgets CONFIG SET when it restarts, and passes it on to no replica. So a [Tuner] remembers
// which process has been given which change. It gives each change to each process once, and so does
// not fight an operator who then sets something else on the server itself.
package tuning

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"keyway/conf"
	"keyway/internal/redis/resp"
)

// Values are settings by the names that [Find] gives.
type Values map[string]string

// Tuner belongs to one pool of one proxy. It is safe for concurrent use.
type Tuner struct {
	logger *slog.Logger
	keep   func(context.Context, Values)

	mutex      sync.Mutex
	changes    map[string]change // the latest of each setting
	lastSerial uint64
	servers    map[conf.Address]*server
	follower   func(name, value string)
}

type change struct {
	value  string
	serial uint64
}

// server is what has been given to the process at an address.
type server struct {
	// turn is taken before the values are read, so that an older one cannot arrive after a newer.
	turn    chan struct{}
	runID   string
	given   map[string]uint64 // serials, by name
	refused map[string]uint64 // the same, for those whose refusal has been logged
}

// New returns a tuner without values. keep, unless nil, stores what a client has set, and passes it to [Tuner.Renew].
func New(logger *slog.Logger, keep func(context.Context, Values)) *Tuner {
	return &Tuner{logger: logger, keep: keep, changes: map[string]change{}, servers: map[conf.Address]*server{}}
}

// Set takes on what a client has set.
func (t *Tuner) Set(ctx context.Context, values Values) {
	if t.keep != nil {
		t.keep(ctx, values)
	} else {
		t.Renew(values)
	}
}

// Use takes on those values that are news.
func (t *Tuner) Use(values Values) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for name, value := range values {
		if latest, known := t.changes[name]; !known || latest.value != value {
			t.note(name, value)
		}
	}
}

// Renew is [Tuner.Use] that has the servers given even the values that are no news, since they may differ by now.
func (t *Tuner) Renew(values Values) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for name, value := range values {
		t.note(name, value)
	}
}

func (t *Tuner) note(name, value string) {
	t.lastSerial++
	if t.changes[name] = (change{value, t.lastSerial}); t.follower != nil {
		t.follower(name, value)
	}
}

// Follow tells follower of each value, now and whenever one changes. It must not block.
func (t *Tuner) Follow(follower func(name, value string)) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.follower = follower
	for name, latest := range t.changes {
		follower(name, latest.value)
	}
}

// Has reports whether a setting has ever been set.
func (t *Tuner) Has(name string) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	_, known := t.changes[name]
	return known
}

// IsIdle reports whether there is nothing for any server.
func (t *Tuner) IsIdle() bool { return len(t.forServers(false)) == 0 }

func (t *Tuner) forServers(shared bool) map[string]change {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	changes := maps.Clone(t.changes)
	maps.DeleteFunc(changes, func(name string, _ change) bool { return IsProxys(name) || shared && !SuitsSharedServers(name) })
	return changes
}

func (t *Tuner) serverAt(address conf.Address) *server {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.servers[address] == nil {
		t.servers[address] = &server{turn: make(chan struct{}, 1), given: map[string]uint64{}, refused: map[string]uint64{}}
	}
	return t.servers[address]
}

// Tune gives a server what it lacks. shared says that the pool's servers hold other pools' keys too.
// It fails only if the connection does: a setting that the server refuses is logged, and offered again next time.
func (t *Tuner) Tune(ctx context.Context, address conf.Address, client *resp.Client, shared bool) error {
	if len(t.forServers(shared)) == 0 {
		return nil
	}
	info, err := client.Do("INFO", "server")
	if err != nil && !resp.IsRefusal(err) {
		return err
	}
	s := t.serverAt(address)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if runID := resp.InfoFields(info.String())["run_id"]; runID != s.runID || runID == "" {
		s.runID = runID
		clear(s.given)
	}

	changes := t.forServers(shared)
	var names []string
	var commands [][]string
	for name, latest := range changes {
		if s.given[name] != latest.serial {
			names, commands = append(names, name), append(commands, []string{"CONFIG", "SET", name, latest.value})
		}
	}
	replies, err := client.Pipeline(commands...)
	if err != nil {
		return err
	}
	for i, name := range names {
		switch refusal, serial := replies[i].Err(), changes[name].serial; {
		case refusal == nil:
			s.given[name] = serial
		case s.refused[name] != serial && !resp.IsBusy(refusal):
			s.refused[name] = serial
			t.logger.Warn("a server refuses what CONFIG SET has set on the pool", "address", address.String(), "setting", name, "error", refusal)
		}
	}
	return nil
}
