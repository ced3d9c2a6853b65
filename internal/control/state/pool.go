package state

import (
	"context"
	"errors"
	"os"
	"reflect"
	"sync"
)

// Member is a running proxy, as it describes itself to the others.
type Member struct {
	ID string `json:"id"`
	// Admin is its admin server's address, or empty if that is off.
	Admin    string `json:"admin,omitempty"`
	AdminTLS bool   `json:"admin_tls,omitempty"`
	// Key is the public key with which it signs its calls to the others' admin servers.
	Key     string `json:"key,omitempty"`
	Version string `json:"version,omitempty"`
	// Format is the newest version of the record that it can read, or 0 for version 3.
	Format int `json:"format,omitempty"`
	// Settings are those that the members should agree on, and that anybody may see. The map is replaced, never changed.
	Settings map[string]string `json:"settings,omitempty"`
	// Epoch is that of the placement that it serves.
	Epoch uint64 `json:"epoch"`
	// Confirmed is the fence of the last record that it has applied in full. If that
	// record holds keys, none of its commands on them is still under way.
	Confirmed uint64 `json:"confirmed"`
	// Settled is the fence of a hold that it is slow to confirm, but for which it has no transaction
	// or other command of several steps left to finish.
	Settled uint64 `json:"settled,omitempty"`
	// Joins is that of the record last confirmed.
	Joins uint64 `json:"joins,omitempty"`
	// Missed are the replicas that have kept its writes waiting, and that it has not heard from since.
	Missed []Server `json:"missed,omitempty"`
	// Down are the primaries that it cannot use. The list is replaced, never changed.
	Down []Server `json:"down,omitempty"`
	// Unreached are the claimants that it cannot connect to. Waived are those that cannot connect to it
	// either, and for whose sake it makes no claims. The lists are replaced, never changed.
	Unreached []string `json:"unreached,omitempty"`
	Waived    []string `json:"waived,omitempty"`
	// Progress is that of the last job that it has owned.
	Progress Progress `json:"progress,omitzero"`
}

// View is a pool's state as last seen. It is shared, and must not be changed.
type View struct {
	Record
	// Members are in the order in which they joined. The first is the controller.
	Members []Member
	// Claimants are in the order in which they enrolled. The list is nil until etcd has been read, and as recent as Members.
	Claimants []Claimant
	// Outage says why the store takes no change, and is nil if it does.
	Outage error
	// revision is etcd's number for the record.
	revision int64
	// peerKeys are those of present and former members. The list is replaced, never changed.
	peerKeys []string
}

// storage is where a pool's record is stored. It publishes what it learns to the pool.
type storage interface {
	// refresh brings the view up to date.
	refresh(ctx context.Context) error
	// swap stores next if base is still what is stored, and refreshes the view either
	// way. After an error it is unknown whether next was stored, or yet will be.
	swap(ctx context.Context, base View, next Record) (stored bool, err error)
	announce(self Member)
}

// ErrUnchanged tells [Pool.Update] that there is nothing to store.
var ErrUnchanged = errors.New("the record needs no change")

// Pool is one pool's record and members. It is safe for concurrent use.
type Pool struct {
	store   *Store
	storage storage
	leave   func() // Nil without etcd.
	// seed is the record if this proxy has made it from its config, and had none before.
	seed *Record
	path string // The record, or with etcd its last copy. Empty if nothing is stored.

	mutex   sync.Mutex
	view    View
	changed chan struct{}

	announcing sync.Mutex
	self       Member
}

// Leave ends this proxy's membership.
func (p *Pool) Leave() {
	if p.leave != nil {
		p.leave()
	}
}

// Retract deletes a record that this proxy has seeded and never served, unless somebody
// else has taken it up. It would hold a corrected config to the faulty one. Call it after Leave.
func (p *Pool) Retract() {
	view, _ := p.View()
	if p.seed == nil || view.Origin != p.seed.Origin || !view.Same(*p.seed) {
		return
	}
	if k, shared := p.storage.(*etcdStorage); shared {
		k.retract(view.revision)
	}
	os.Remove(p.path)
}

// View returns the state without waiting for the store, and a channel that is
// closed when there is a newer one.
func (p *Pool) View() (view View, changed <-chan struct{}) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.view, p.changed
}

func (p *Pool) publish(change func(*View)) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	change(&p.view)
	close(p.changed)
	p.changed = make(chan struct{})
}

// Await returns the first view that meets a condition, or the last one and ctx's error.
func (p *Pool) Await(ctx context.Context, condition func(View) bool) (View, error) {
	for {
		view, changed := p.View()
		if condition(view) {
			return view, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return view, ctx.Err()
		}
	}
}

// Read returns a view whose record has every change that was stored before the call.
func (p *Pool) Read(ctx context.Context) (View, error) {
	err := p.storage.refresh(ctx)
	view, _ := p.View()
	return view, err
}

// Update applies change to a copy of the newest record and stores the result, with
// no other change in between. change may be called more than once, and sees the
// serial that the result will have. If it fails, the record it saw is returned.
//
// After an error of the store, the change may or may not have been made.
func (p *Pool) Update(ctx context.Context, change func(*Record) error) (Record, error) {
	// The view is nearly always the newest, so it is tried before the store is asked.
	for fresh := false; ; fresh = true {
		view, _ := p.View()
		next := view.Clone()
		next.Serial++
		var stored bool
		switch err := change(&next); {
		case err != nil && !fresh:
			if err := p.storage.refresh(ctx); err != nil {
				return view.Record, err
			}
		case errors.Is(err, ErrUnchanged):
			return view.Record, nil
		case err != nil:
			return view.Record, err
		case next.Outdated() && next.needsFormat4():
			return view.Record, ErrMixedFleet
		default:
			if stored, err = p.storage.swap(ctx, view, next); err != nil {
				return view.Record, err
			}
		}
		if stored {
			return next, nil
		}
	}
}

// Override is [Pool.Update] for a store that is away. It changes this proxy's record
// alone, which takes the place of the store's once that is back.
func (p *Pool) Override(change func(*Record) error) (next Record, err error) {
	p.publish(func(view *View) {
		next = view.Clone()
		next.Serial, next.Overrides = next.Serial+1, next.Overrides+1
		if err = change(&next); err == nil {
			view.Record, view.revision = next, 0
		}
	})
	return next, err
}

// Announce changes what this proxy says about itself. It does not wait for the store.
func (p *Pool) Announce(change func(*Member)) {
	p.announcing.Lock()
	defer p.announcing.Unlock()
	before := p.self
	if change(&p.self); !reflect.DeepEqual(p.self, before) {
		p.storage.announce(p.self)
	}
}
