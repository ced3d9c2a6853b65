package identity

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// ErrBehind says that a server knows more of the pool than this proxy's record. [Labeler.CatchUp] corrects that.
var ErrBehind = errors.New("it has a newer record of the pool than this proxy")

// Labeler looks after the labels of a pool that is being served. It is safe for concurrent use.
type Labeler struct {
	pool   func() Pool
	state  *state.Pool
	logger *slog.Logger

	// deciding is held while the record is taken from the servers, or given an ID.
	deciding sync.Mutex

	mutex sync.Mutex
	// accepted has the run_id of the process that was last taken for each shard.
	accepted map[string]string
	unstored []state.Event
}

// NewLabeler returns one that asks pool for the present settings.
func NewLabeler(pool func() Pool, stored *state.Pool, logger *slog.Logger) *Labeler {
	return &Labeler{pool: pool, state: stored, logger: logger, accepted: map[string]string{}}
}

// Recognize says why a new connection to a shard's primary must not be used, if so.
// A server with the right label costs one command.
func (l *Labeler) Recognize(ctx context.Context, record state.Record, shard conf.Shard, server *resp.Client) error {
	if record.Outdated() {
		return nil
	}
	marks, err := fence.Inspect(server)
	switch own, _ := marks.Label(record.Identity.ID); {
	case unlessDenied(err) != nil:
		return err
	case own.Shard == shard.Name, err != nil && !record.Identity.Seeded:
		l.pool().NoteLabels(marks.Labels)
		return nil
	}
	// A link that gives up must not leave a new label without its event.
	_, err = l.visit(context.WithoutCancel(ctx), record, shard, false)
	return err
}

// RefuseIfBehind keeps a record that is only the config's word from deciding a labelled server's role.
func (l *Labeler) RefuseIfBehind(record state.Record, server *resp.Client) error {
	if !record.Identity.Seeded {
		return nil
	}
	marks, err := fence.Inspect(server)
	if len(l.pool().claims(marks)) > 0 {
		return ErrBehind
	}
	return unlessDenied(err)
}

// Publish puts a record on a shard's primary, unless that has it. joining means that
// the shard is new to the placement, and so may well be empty.
func (l *Labeler) Publish(ctx context.Context, record state.Record, shard conf.Shard, joining bool) error {
	if record.Identity.ID == "" {
		return nil
	}
	r, err := l.visit(ctx, record, shard, joining)
	if err != nil {
		return err
	}
	return l.update(ctx, record, shard.Name, r)
}

// Maintain looks at the primaries of a record's shards. The elected proxy also brings their labels up to date.
func (l *Labeler) Maintain(ctx context.Context, record state.Record, shards []conf.Shard, leads bool) error {
	l.storeEvents(ctx)
	reports, problems := make([]report, len(shards)), make([]error, len(shards))
	parallel.Each(shards, maxServersAtOnce, func(i int, shard conf.Shard) {
		reports[i], problems[i] = l.visit(ctx, record, shard, false)
		if own, _ := reports[i].Label(record.Identity.ID); own.Revision.Ahead(record.Revision()) {
			problems[i] = ErrBehind
		} else if problems[i] == nil && leads {
			problems[i] = errors.Join(l.update(ctx, record, shard.Name, reports[i]), l.restoreFence(ctx, record, reports[i]))
		}
	})
	unidentified := record.Identity.ID == "" && !record.Outdated()
	claimed := slices.ContainsFunc(reports, func(r report) bool { return len(l.pool().claims(r.Marks)) > 0 })
	if errors.Is(errors.Join(problems...), ErrBehind) || unidentified && claimed {
		return l.CatchUp(ctx)
	}
	if unidentified && leads && errors.Join(problems...) == nil {
		return l.identify(ctx, record, shards, reports)
	}
	for i, r := range reports {
		problems[i] = withWayOut(record, problems[i])
		if r.problem != nil { // Its clients' requests report a shard that is away.
			problems[i] = nil
		}
	}
	return errors.Join(problems...)
}

// visit checks a shard's primary, and gives it a label if it has lost its own.
func (l *Labeler) visit(ctx context.Context, record state.Record, shard conf.Shard, joining bool) (report, error) {
	pool := l.pool()
	r := pool.ask(ctx, shard.Primary)
	// A move checks the servers that it adds, and a failover deals with a primary that has restarted.
	isOutside, isReplaced := !slices.Contains(record.Placement.Shards(), shard.Name), shard.RunID != "" && shard.RunID != r.runID
	if r.problem != nil || record.Outdated() || isOutside || isReplaced {
		return r, r.problem
	}
	id := record.Identity.ID
	if claims := pool.claims(r.Marks); id == "" && len(claims) > 0 {
		if claims[0].Revision.Ahead(record.Revision()) || record.Identity.Seeded && !pool.isOwnLabel(ctx, claims[0], record, shard) {
			return r, ErrBehind
		}
		return r, nil
	}
	l.mutex.Lock()
	earlier, seen := l.accepted[shard.Name]
	l.mutex.Unlock()
	if seen && earlier == r.runID {
		if err := pool.checkLabels(id, shard.Name, r); err != nil {
			return r, err
		}
	} else if err := pool.check(ctx, record, shard.Name, r); err != nil {
		return r, err
	}
	pool.NoteLabels(r.Labels)
	if _, labelled := r.Label(id); id != "" && !labelled && !r.denied && !r.replica {
		startsEmpty := joining || !seen && pool.Config.Embedded && pool.Config.ShardsInMemory
		if err := l.relabel(ctx, record, shard.Name, &r, r.lacks(pool.Config.Database) && earlier != r.runID && !startsEmpty); err != nil {
			return r, err
		}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.accepted[shard.Name] = r.runID
	return r, nil
}

// isOwnLabel reports whether a label was written from this very record. The servers get the pool's ID before the
// store does, and must be usable meanwhile, since etcd may have gone away between the two.
func (p Pool) isOwnLabel(ctx context.Context, label fence.Label, record state.Record, shard conf.Shard) bool {
	labelled, err := (&search{Pool: p}).readRecord(ctx, label, shard.Primary)
	return err == nil && labelled.Origin == record.Origin && label.Shard == shard.Name
}

// relabel writes before it tells of a loss, since a server that refuses a label has never had one.
func (l *Labeler) relabel(ctx context.Context, record state.Record, shard string, r *report, emptied bool) error {
	err := l.write(ctx, record, shard, *r)
	if resp.IsRefusal(err) {
		return nil
	} else if err != nil {
		return err
	}
	r.Labels = append(r.Labels, labelOf(record, shard))
	if !emptied {
		l.logger.Info("a shard has been given its label", "shard", shard)
		return nil
	}
	l.logger.Error("a shard has come back empty; its keys are gone, unless a backup has them", "shard", shard, "address", r.address.String())
	address := record.Addresses[shard]
	event := state.Event{Time: time.Now().UTC(), Kind: state.Emptied, Shard: shard, From: address, To: address, RunID: r.runID, Reason: "it has come back without its data"}
	l.storeEvents(ctx, event)
	return nil
}

// storeEvents keeps for its next call those that the store cannot take now. The new label has erased their evidence.
func (l *Labeler) storeEvents(ctx context.Context, events ...state.Event) {
	l.mutex.Lock()
	events, l.unstored = append(l.unstored, events...), nil
	l.mutex.Unlock()
	events = slices.DeleteFunc(events, func(event state.Event) bool {
		if view, _ := l.state.View(); view.Outage != nil {
			return false
		}
		_, err := l.state.Update(ctx, func(r *state.Record) error { return r.NoteEmptied(event) })
		return err == nil
	})
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.unstored = append(l.unstored, events...)
}

// update leaves alone a server that has not been accepted as the shard, or is not yet to join it.
func (l *Labeler) update(ctx context.Context, record state.Record, shard string, r report) error {
	own, labelled := r.Label(record.Identity.ID)
	job := record.Job
	isTarget := job != nil && job.Move != nil && job.Phase == state.Copying && slices.Contains(job.Move.Outside, shard)
	if record.Identity.ID == "" || r.denied || r.replica || !labelled && !isTarget || own.Revision.Compare(record.Revision()) >= 0 {
		return nil
	}
	return unlessDenied(l.write(ctx, record, shard, r))
}

// restoreFence spares the links to a labelled server the question that a missing fence raises.
func (l *Labeler) restoreFence(ctx context.Context, record state.Record, r report) error {
	pool := l.pool()
	own, _ := r.Label(record.Identity.ID)
	if _, found := r.Fence(pool.Config.Name); found || record.Fence == 0 || own.Shard == "" || r.replica {
		return nil
	}
	return pool.Use(ctx, r.address, func(server *resp.Client) error { return fence.Raise(server, pool.Config.Name, record.Fence) })
}

func (l *Labeler) write(ctx context.Context, record state.Record, shard string, r report) error {
	err := l.pool().Use(ctx, r.address, func(server *resp.Client) error { return WriteLabel(server, record, shard) })
	if err != nil {
		return fmt.Errorf("shard %q: %w", shard, err)
	}
	return nil
}

// identify draws the pool's ID from its servers, so that proxies which share them without
// etcd arrive at the same one.
func (l *Labeler) identify(ctx context.Context, record state.Record, shards []conf.Shard, reports []report) error {
	l.deciding.Lock()
	defer l.deciding.Unlock()
	config, digest := l.pool().Config, sha256.New()
	fmt.Fprintf(digest, "%q %d %d %d", config.Name, config.Database, record.Placement.Epoch(), record.Fence)
	for i, r := range reports {
		if number, _ := r.Fence(config.Name); r.replica || number > record.Fence || record.Job != nil {
			return nil
		}
		fmt.Fprintf(digest, " %q %s", shards[i].Name, r.runID)
	}
	const idBytes = 8
	id, labelled := fmt.Sprintf("%x", digest.Sum(nil)[:idBytes]), record.Clone()
	labelled.Identify(id, config)
	err := parallel.Try(reports, maxServersAtOnce, func(i int, r report) error {
		if err := unlessDenied(l.write(ctx, labelled, shards[i].Name, r)); !errors.Is(err, fence.ErrFull) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = l.state.Update(ctx, func(r *state.Record) error {
		if r.Identity.ID != "" {
			return state.ErrUnchanged
		}
		r.Identify(id, config)
		return nil
	})
	return err
}

// CatchUp stores the newest record that the servers lead to, if that is newer than the store's.
func (l *Labeler) CatchUp(ctx context.Context) error {
	l.deciding.Lock()
	defer l.deciding.Unlock()
	view, err := l.state.Read(ctx)
	if err != nil {
		return err
	}
	pool := l.pool()
	record, err := (&search{Pool: pool}).recover(ctx, view.Record)
	if err != nil || record.Identity == view.Identity && record.Same(view.Record) && record.Promotions == view.Promotions {
		return err
	}
	if record, err = state.Admit(record, pool.Config, pool.Shared); err != nil {
		return err
	}
	_, err = l.state.Update(ctx, func(r *state.Record) error {
		if r.Serial != view.Serial+1 {
			return state.ErrUnchanged // The next look starts from the newer one.
		}
		record.Serial = max(record.Serial, r.Serial)
		*r = record.Clone()
		return nil
	})
	if err == nil && record.Revision().Ahead(view.Revision()) {
		l.logger.Warn("the shards had a newer state than this proxy, which now serves by theirs", "epoch", record.Placement.Epoch())
	}
	return err
}
