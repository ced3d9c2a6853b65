package control

import (
	"context"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

const presenceInterval = 2 * time.Second

// showPresence keeps a named connection to each shard, so that another proxy without
// etcd notices this one even while it is idle.
func (p *Pool) showPresence(ctx context.Context) {
	name := fence.ClientName(p.plane.id)
	open := links{dial: func(ctx context.Context, shard string) (*resp.Client, error) {
		return p.connect(ctx, p.served.Load().shards[shard].Primary, name)
	}}
	defer open.close()
	for served := p.Config().Shards; ctx.Err() == nil; sleep(ctx, presenceInterval) {
		if now := p.Config().Shards; !samePrimaries(now, served) {
			served = now
			open.close()
		}
		// A shard that is away is tried again, and its clients' requests report it.
		_ = open.each(ctx, p.Placement().Shards(), func(_ string, client *resp.Client) error {
			_, err := client.Do("CLIENT", "GETNAME")
			return err
		})
	}
}

func samePrimaries(a, b []conf.Shard) bool {
	return slices.EqualFunc(a, b, func(a, b conf.Shard) bool { return a.Primary == b.Primary })
}
