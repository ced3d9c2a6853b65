package control

import (
	"context"
	"errors"
	"slices"
	"sync"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// neighbours are the databases that other pools have on a pool's servers, as the config and
// the labels have shown. None is forgotten, since a pool's keys outlast it.
type neighbours struct {
	mutex     sync.Mutex
	databases []int
}

func (n *neighbours) add(databases ...int) (all []int, grown bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	before := len(n.databases)
	n.databases = conf.WithNeighbours(n.databases, databases...)
	return n.databases, len(n.databases) > before
}

// withNeighbours adds to some settings what has been learned.
func (p *Pool) withNeighbours(settings conf.Pool) conf.Pool {
	learned, _ := p.neighbours.add()
	settings.Neighbours = conf.WithNeighbours(learned, settings.Neighbours...)
	return settings
}

// noteLabels takes those of one of the pool's servers.
func (p *Pool) noteLabels(labels []fence.Label) {
	for _, label := range labels {
		if label.Shard == "" || label.Pool == p.Name() || label.Database == p.settings().Database {
			continue
		}
		all, grown := p.neighbours.add(label.Database)
		if grown {
			p.logger.Info("the pool keeps to its own database, since it shares a server", "with", label.Pool, "their_database", label.Database)
		}
		if server := p.plane.proxy; server != nil {
			server.AddNeighbours(p.Name(), all)
		}
	}
}

// lookForNeighbours is for a step that would harm one that has only just come.
func (t *Task) lookForNeighbours(ctx context.Context, shards ...string) error {
	return t.links.Each(ctx, shards, func(_ string, server *resp.Client) error {
		marks, err := fence.Inspect(server)
		if t.pool.noteLabels(marks.Labels); errors.Is(err, fence.ErrDenied) {
			return nil
		}
		return err
	})
}

// Databases lists the shards' databases that hold the pool's keys, or is nil for all.
func (p *Pool) Databases() []int {
	if settings := p.withNeighbours(p.settings()); settings.HasOneDatabase() {
		return []int{settings.Database}
	}
	return nil
}

// mayShareWith reports whether a server may be both this pool's and that of a pool on some database.
// A pool that has all databases must not lose them by a move.
func (p *Pool) mayShareWith(database int) bool {
	settings := p.withNeighbours(p.settings())
	return settings.Database != database && (settings.Database != 0 && database != 0 || slices.Contains(settings.Neighbours, database))
}
