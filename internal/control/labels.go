package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/identity"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/login"
)

const (
	labelInterval = 2 * time.Second
	// publishTimeout bounds what a silent server adds to a hold, or to a start.
	publishTimeout = 250 * time.Millisecond
)

// labels connects a pool to package identity, which keeps the labels on its servers.
type labels struct {
	pool    *Pool
	labeler *identity.Labeler // Nil until the pool has its record.
	links   conns.Cache       // by address
	// checked is closed after the first look at the labels, or sooner if that takes long.
	checked chan struct{}
}

// dial opens a connection for package identity. Those stay open and have this proxy's
// name, so that another proxy without etcd notices this one even while it is idle.
func (l *labels) dial(ctx context.Context, address string) (*resp.Client, error) {
	return l.pool.dialAs(ctx, address, fence.ClientName(l.pool.plane.id))
}

// dialAs names the connection if the server lets it.
func (p *Pool) dialAs(ctx context.Context, address, name string) (*resp.Client, error) {
	server, err := conf.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	client, err := login.ToShards(p.settings()).Dial(ctx, server)
	if err != nil {
		return nil, err
	}
	// A shard may have CLIENT disabled, and a broken connection shows at its first use.
	_ = conns.Within(ctx, client, func() error {
		_, _ = client.Do("CLIENT", "SETNAME", name)
		return nil
	})
	return client, nil
}

// describe presents the pool under some settings to package identity.
func (l *labels) describe(config conf.Pool, all []conf.Pool) identity.Pool {
	return identity.Pool{
		Config: l.pool.withNeighbours(config), NoteLabels: l.pool.noteLabels, Shared: l.pool.plane.Shared(), Locate: l.locate,
		RefuseOtherProxies: l.pool.plane.refuseOtherProxies, RefuseIfServed: l.pool.plane.refuseIfServed,
		Siblings: slices.DeleteFunc(slices.Clone(all), func(other conf.Pool) bool { return other.Name == config.Name }),
		Use:      l.use,
	}
}

// use lends a connection to a server.
func (l *labels) use(ctx context.Context, address conf.Address, use func(*resp.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, conns.Timeout)
	defer cancel()
	visit := func(_ string, client *resp.Client) error { return use(client) }
	err := l.links.Use(ctx, address.Addr, visit)
	if conns.IsHangUp(err) { // The connection may be from before a restart.
		err = l.links.Use(ctx, address.Addr, visit)
	}
	return err
}

func (l *labels) open() {
	l.labeler = identity.NewLabeler(func() identity.Pool {
		var all []conf.Pool
		for _, pool := range l.pool.plane.Pools() {
			all = append(all, pool.settings())
		}
		return l.describe(l.pool.settings(), all)
	}, l.pool.state, l.pool.logger)
}

func (p *Plane) refuseOtherProxies(server *resp.Client) error {
	connections, err := conns.List(server)
	if err != nil && !resp.IsRefusal(err) {
		return err
	}
	return conns.RefuseForeign(connections, p.fleet, true)
}

// locate finds the servers of a record that need not be the served one. Of embedded
// shards it starts those that have a folder, and leaves stopping them to [Pool.newLayout].
func (l *labels) locate(ctx context.Context, record state.Record) (shards []conf.Shard, err error) {
	names := record.Shards()
	found := map[string]conf.Shard{}
	if l.pool.sentinels != nil {
		if found, err = l.pool.sentinels.Find(ctx, names); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if address := record.Addresses[name]; address != "" && l.pool.sentinels == nil {
			if found[name], err = record.Shard(name); err != nil {
				return nil, err
			}
		}
	}
	if l.pool.settings().Embedded {
		// A seed cannot know of the shards that moves have added, so all folders count.
		sockets, err := l.pool.plane.embedded.Revive(ctx, l.pool.settings(), func(name string) bool {
			return record.Identity.Seeded || slices.Contains(names, name) && record.Addresses[name] == ""
		})
		if err != nil {
			return nil, err
		}
		for name, socket := range sockets {
			found[name] = conf.Shard{Name: name, Primary: socket}
		}
	}
	return inOrder(found), nil
}

// maintain looks at the primaries after every change of the served record, and every few seconds.
func (l *labels) maintain(ctx context.Context) {
	markChecked := sync.OnceFunc(func() { close(l.checked) })
	time.AfterFunc(publishTimeout, markChecked)
	for logged := ""; ; {
		served := l.pool.served.Load()
		err := l.check(ctx, served)
		if markChecked(); err == nil {
			logged = ""
		} else if err.Error() != logged && ctx.Err() == nil {
			logged = err.Error()
			l.pool.logger.Error("a server's label is not in order", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-served.replaced:
		case <-time.After(labelInterval):
		}
	}
}

func (l *labels) check(ctx context.Context, served *layout) error {
	if holds(served.record) { // Nothing may lengthen a hold, or write on a primary that is handing over.
		return nil
	}
	shards := inOrder(served.shards)
	var addresses []string
	for _, shard := range shards {
		addresses = append(addresses, shard.Primary.Addr)
	}
	defer l.links.KeepOnly(addresses)
	return l.labeler.Maintain(ctx, served.record, shards, l.pool.Leads())
}

// publish tells the servers that a change concerns before any client's write depends on
// it. A server then has the label earlier in its log than those writes, and so does not
// lose the one without the other.
func (l *labels) publish(ctx context.Context, served, next *layout) {
	var concerned []string
	job := next.record.Job
	committed := served.record.Placement.Epoch() != next.record.Placement.Epoch() && job != nil && job.Move != nil
	for name, shard := range next.shards {
		former, known := served.shards[name]
		if known && former.Primary != shard.Primary || committed && slices.Contains(slices.Concat(job.Move.Sources, job.Move.Targets), name) {
			concerned = append(concerned, name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	err := conns.EachShard(concerned, func(name string) error {
		return l.labeler.Publish(ctx, next.record, next.shards[name], !slices.Contains(served.record.Placement.Shards(), name))
	})
	if err != nil {
		l.pool.logger.Warn("a server is told of the change later", "error", err)
	}
}

// recognize says why a new connection to a shard's primary must not be used, if so.
func (l *labels) recognize(ctx context.Context, shard string, server *resp.Client) error {
	if l.pool.stateless != nil {
		return nil
	}
	select { // A new pool's labels should come before its first keys.
	case <-l.checked:
	case <-ctx.Done():
		return ctx.Err()
	}
	look := func() error {
		served := l.pool.served.Load()
		if _, known := served.shards[shard]; !known { // The proxy is a step ahead of the served record, or behind it.
			return nil
		}
		return l.labeler.Recognize(ctx, served.record, served.shards[shard], server)
	}
	err := look()
	if !errors.Is(err, identity.ErrBehind) {
		return err
	}
	if err := errors.Join(l.labeler.CatchUp(ctx), l.pool.applyView(ctx)); err != nil {
		return err
	}
	return look()
}

func inOrder(shards map[string]conf.Shard) []conf.Shard {
	return slices.SortedFunc(maps.Values(shards), func(a, b conf.Shard) int { return cmp.Compare(a.Name, b.Name) })
}
