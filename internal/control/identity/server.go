package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// sampledKeys tell a wrong placement from a right one beyond doubt, in a few round trips.
	sampledKeys = 500
	// A wrong placement misses about half of the keys or more, and a few strays are no sign of one.
	minMisplaced, misplacedOneIn = 10, 4
)

// report is what a server says about itself.
type report struct {
	address conf.Address
	// problem says why there was no answer. The rest is then unset.
	problem error
	fence.Marks
	// denied means that it keeps FUNCTION from Keyway.
	denied  bool
	runID   string
	replica bool
	// databases are those that hold keys. It is nil if the server does not say.
	databases map[int]resp.Database
}

// lacks reports whether the server is known to have no key in a database.
func (r report) lacks(database int) bool {
	_, has := r.databases[database]
	return r.databases != nil && !has
}

func (r report) isEmpty() bool { return r.databases != nil && len(r.databases) == 0 }

func (p Pool) ask(ctx context.Context, address conf.Address) report {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	r := report{address: address}
	err := p.Use(ctx, address, func(server *resp.Client) (err error) {
		r.Marks, err = fence.Inspect(server)
		if r.denied = errors.Is(err, fence.ErrDenied); err != nil && !r.denied {
			return err
		}
		reply, err := server.Do("INFO")
		if reply.Err() != nil { // A shard may have INFO disabled, and still serve.
			return nil
		}
		info := resp.InfoFields(reply.String())
		r.runID, r.replica, r.databases = info["run_id"], info["role"] == "slave", resp.InfoDatabases(info)
		return err
	})
	if err != nil {
		return report{address: address, problem: err}
	}
	return r
}

// MismatchError says that a server is not the shard that it is taken for.
type MismatchError struct {
	Shard   string
	Address conf.Address
	Reason  string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("the server at %s is not shard %q: %s", e.Address, e.Shard, e.Reason)
}

func (r report) mismatch(shard, format string, args ...any) error {
	return &MismatchError{shard, r.address, fmt.Sprintf(format, args...)}
}

// checkLabels fails if a server says that it is something else than the shard.
func (p Pool) checkLabels(id, shard string, r report) error {
	if own, labelled := r.Label(id); labelled {
		if own.Shard != "" && own.Shard != shard {
			return r.mismatch(shard, "it holds the keys of shard %q", own.Shard)
		}
		return nil
	}
	return r.refuseMembers(shard, p.rivals(r.Marks, id))
}

// refuseMembers passes over the labels of pools that the server has left.
func (r report) refuseMembers(shard string, labels []fence.Label) error {
	if index := slices.IndexFunc(labels, func(label fence.Label) bool { return label.Shard != "" }); index >= 0 {
		return r.mismatch(shard, "it is shard %q of another pool, called %q", labels[index].Shard, labels[index].Pool)
	}
	return nil
}

// checkKeys fails if a sample of an unlabelled server's keys was not placed as the record says.
func (p Pool) checkKeys(ctx context.Context, record state.Record, shard string, r report) error {
	if r.lacks(p.Config.Database) || slices.Contains(record.Strays, shard) || p.sharesKeyspace(r.address) {
		return nil
	}
	sampled, misplaced, err := survey.Sample(ctx, p.Config, record.Placement, shard, r.address, sampledKeys)
	if err != nil && !resp.IsRefusal(err) {
		return err
	}
	if misplaced > 0 && misplaced == sampled || misplaced >= minMisplaced && misplaced*misplacedOneIn > sampled {
		return r.mismatch(shard, "of %d of its keys, the placement would look for %d on other shards", sampled, misplaced)
	}
	return nil
}

// sharesKeyspace reports whether a sibling's keys on a server cannot be told from this pool's.
func (p Pool) sharesKeyspace(address conf.Address) bool {
	return slices.ContainsFunc(p.Siblings, func(sibling conf.Pool) bool {
		return p.Config.Database == sibling.Database &&
			slices.ContainsFunc(sibling.Shards, func(shard conf.Shard) bool { return slices.Contains(shard.Servers(), address) })
	})
}

// RefuseMember fails if a server that is to become a shard is one already, of any pool
// whose keys could not be told from this one's. Its pool may just have no keys on it yet.
func RefuseMember(marks fence.Marks, record state.Record, shard string, mayShareWith func(database int) bool) error {
	if record.Identity.ID == "" && slices.Contains(record.Placement.Shards(), shard) {
		return nil // The label may be the pool's own, which is written before its ID is stored.
	}
	for _, label := range marks.Labels {
		switch {
		case label.Shard == "" || mayShareWith(label.Database):
		case label.ID != record.Identity.ID:
			return fmt.Errorf("it is shard %q of another pool, called %q; remove it there first, or if that pool is gone, send it FUNCTION DELETE %s",
				label.Shard, label.Pool, label.Library())
		case label.Shard != shard && slices.Contains(record.Placement.Shards(), label.Shard):
			return fmt.Errorf("it holds the keys of shard %q", label.Shard)
		}
	}
	return nil
}
