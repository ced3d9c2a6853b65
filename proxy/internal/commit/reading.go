package commit

import (
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// reading is what some shards hold of some slots.
type reading struct {
	// slots has each one's record by shard, and inHash the shards that keep it there.
	slots  map[string]map[string]ledger.Record
	inHash map[string][]*pool.Shard
	// runs has each one's entries.
	runs map[string][]foundEntry
	// unread names the shards that have not answered, and faults says why.
	unread []string
	faults []error
}

func newReading() *reading {
	return &reading{slots: map[string]map[string]ledger.Record{}, inHash: map[string][]*pool.Shard{}, runs: map[string][]foundEntry{}}
}

func (r *reading) add(s *pool.Shard, code []byte, inHash bool) error {
	if ledger.IsEntry(code) {
		entry, err := ledger.DecodeEntry(code)
		if err == nil {
			r.runs[entry.Run] = append(r.runs[entry.Run], foundEntry{entry, s})
		}
		return err
	}
	record, err := ledger.Decode(code)
	if err != nil {
		return err
	}
	if r.slots[record.Slot] == nil {
		r.slots[record.Slot] = map[string]ledger.Record{}
	}
	if record.After(r.slots[record.Slot][s.Name]) {
		r.slots[record.Slot][s.Name] = record
	}
	if inHash {
		r.inHash[record.Slot] = append(r.inHash[record.Slot], s)
	}
	return nil
}

// take adds a shard's replies to the questions of [ledger.Questions].
func (r *reading) take(s *pool.Shard, libraries, hash resp.Value) error {
	for _, library := range libraries.Elements {
		code, _ := library.Field("library_code")
		if err := r.add(s, code.Text, false); err != nil {
			return err
		}
	}
	for _, code := range hash.Elements {
		if err := r.add(s, code.Text, true); err != nil {
			return err
		}
	}
	return nil
}

// read asks some shards for the records of the slots that match a pattern. A write follows the questions
// on their connection, so that what they show is as safe as an acknowledged write. The answers
// are in no client's account, since a record must be read however large it is.
func (b *batch) read(shards []*pool.Shard, slots string) *reading {
	type asked struct {
		link            *link.Link
		connection      int
		libraries, hash *task.Future
	}
	all, questions, saved := make([]asked, len(shards)), ledger.Questions(b.pool.Config.Database, slots), b.state
	b.state = link.Default
	for i, s := range shards {
		l := b.SharedLinkTo(s)
		all[i] = asked{l, l.Connection(), b.task.Ask(l, call.New(questions[0]...)), b.task.Ask(l, call.New(questions[1]...))}
		b.task.Forward(l, asWrite(resp.AppendCommand(nil, "PUBLISH", fence.QuietChannel, "")))
	}
	b.state = saved
	r := newReading()
	for i, written := range b.task.CollectRaw() {
		var err error
		switch own := all[i]; {
		case written.Failure != nil:
			err = written.Failure
		case !own.libraries.Succeeded():
			err = errorOf(own.libraries.Reply())
		case !own.hash.Succeeded() && !resp.IsDenial(own.hash.Err()): // Where it may not be read, it cannot have been written.
			err = errorOf(own.hash.Reply())
		case own.link.Connection() != own.connection:
			err = link.ErrClosed
		default:
			err = r.take(shards[i], own.libraries.Value.Value, own.hash.Value.Value)
		}
		if err != nil {
			r.unread, r.faults = append(r.unread, shards[i].Name), append(r.faults, err)
		}
	}
	return r
}
