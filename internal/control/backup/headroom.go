package backup

import (
	"context"
	"fmt"
	"strconv"

	"keyway/internal/control/state"
	"keyway/internal/redis/override"
	"keyway/internal/redis/resp"
)

// headroomBytes, and a tenth, are added to maxmemory for a rollback's second attempt: a shard
// that was full needs room for its buffers as well.
const headroomBytes = 32 << 20

// withHeadroom raises maxmemory during work, on the shards that allow it.
func (p *Pool) withHeadroom(ctx context.Context, work func() error) error {
	for _, shard := range p.Shards {
		var raised *override.Setting
		err := ask(ctx, shard, func(s resp.Session) error {
			limit, _ := strconv.ParseInt(s.Setting("maxmemory"), 10, 64)
			if limit == 0 || limit == override.LiftedMemoryBytes {
				return nil
			}
			raised = &override.Setting{Name: "maxmemory", Original: fmt.Sprint(limit), Temporary: fmt.Sprint(limit + limit/10 + headroomBytes)}
			if err := p.NoteSettings(ctx, state.Setting{Shard: shard.Name, Name: raised.Name, Original: raised.Original, Temporary: raised.Temporary}); err != nil {
				return err
			}
			return raised.Apply(s)
		})
		if raised == nil || resp.IsRefusal(err) {
			continue
		}
		defer func() {
			err := ask(context.WithoutCancel(ctx), shard, func(s resp.Session) error {
				_, err := raised.Undo(s)
				return err
			})
			if err != nil {
				p.note("set the maxmemory of shard %v back to %s (%v)", shard, raised.Original, err)
			}
		}()
	}
	return work()
}
