package commit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
)

// foundEntry is one that a recovery has read.
type foundEntry struct {
	ledger.Entry
	shard *pool.Shard
}

// finishRuns goes on with the dead proxies' runs, and returns by proxy the keys of those that must wait.
func (r *recovery) finishRuns(sources []ledger.Record) (inDoubt map[string][]uint64) {
	var runs []*run
	inDoubt = map[string][]uint64{}
	for _, name := range slices.Sorted(maps.Keys(r.found.runs)) {
		if entries := r.found.runs[name]; slices.Contains(r.dead.Proxies, entries[0].Proxy) {
			runs = append(runs, r.load(entries, sources))
		} else {
			r.noteIfStranger(entries[0].Proxy)
		}
	}
	// One that widens could come upon the keys of any other work that is half done, so it goes last.
	for _, widens := range []bool{false, true} {
		for _, each := range runs {
			if each.header.Widens != widens {
				continue
			}
			claimed := each.claimedSoFar()
			if waiting := r.finishRun(each); len(waiting) > 0 {
				author := each.log.proxy
				r.result.Unfinished = append(r.result.Unfinished, Unfinished{author, waiting})
				inDoubt[author] = slices.Concat(inDoubt[author], claimed, each.claimedSoFar())
			}
		}
	}
	for _, source := range sources {
		if _, isNeeded := inDoubt[source.Proxy]; !isNeeded && len(r.found.unread) == 0 {
			r.clear(&slot{latest: source, shards: r.shardsNamed(slices.Collect(maps.Keys(r.found.slots[source.Slot])))})
		}
	}
	return inDoubt
}

// load makes a run that is ready for its replay, unless it has a failure or no first entry.
func (r *recovery) load(entries []foundEntry, sources []ledger.Record) *run {
	slices.SortFunc(entries, func(a, b foundEntry) int { return cmp.Compare(a.Index, b.Index) })
	found := &run{batch: r.batch, log: newLog(entries[0].Proxy), cover: coverage{claimed: map[claim.Hash]bool{}}, isResumed: true}
	log := &found.log
	for i, entry := range entries {
		if entry.Index != i+1 {
			found.failure = errLogLost
		}
		log.stored[entry.shard], log.pending = append(log.stored[entry.shard], entry.Index), append(log.pending, entry.Entry)
	}
	if log.name, log.count = entries[0].Run, len(entries); entries[0].Index != 1 || len(entries[0].Reads) == 0 {
		return found
	}
	header, err := ledger.DecodeHeader(entries[0].Reads[0])
	commands := decodeCommands(header.Commands)
	if err != nil || len(commands) != len(header.Scripts) || slices.ContainsFunc(header.Scripts, func(index int) bool { return index >= len(header.Sources) }) {
		found.failure = errLogLost
		return found
	}
	for i, slot := range header.Slots[:min(len(header.Slots), len(header.Sources))] {
		if index := slices.IndexFunc(sources, func(record ledger.Record) bool { return record.Slot == slot }); index >= 0 {
			header.Sources[i] = string(sources[index].Source)
		} else if slot != "" {
			found.failure = errLogLost
		}
	}
	for i, index := range header.Scripts {
		if commands[i].InPlace = commands[i].Spec == call.Scan; index >= 0 {
			commands[i].Script = &call.Script{Source: header.Sources[index]}
		}
	}
	found.header, log.firstShard, log.pending[0].Reads = header, entries[0].shard, entries[0].Reads[1:]
	found.x = &Transaction{Cmd: call.Transaction(commands...), Databases: header.Databases, from: r.pool, state: link.State{Protocol: resp.RESP2}}
	for _, from := range r.pool.Loop.Pools {
		if from.Name == header.Pool {
			found.x.from = from
		}
	}
	if r.split(found.x) != nil {
		found.failure = errDiverged
	}
	return found
}

func (r *run) claimedSoFar() (hashes []uint64) {
	for _, entry := range r.log.pending {
		hashes = append(hashes, entry.Claimed...)
	}
	for hash := range r.cover.claimed {
		hashes = append(hashes, uint64(hash))
	}
	if r.cover.wholePool {
		hashes = append(hashes, 0)
	}
	return hashes
}

// finishRun returns the shards that a run must wait for. Its latest entries may be on any that has not been read.
func (r *recovery) finishRun(found *run) (waiting []string) {
	if waiting = slices.Clone(r.found.unread); found.header.Widens {
		for _, other := range r.result.Unfinished {
			waiting = append(waiting, other.Waiting...)
		}
	}
	if len(waiting) > 0 || r.halted() != nil {
		return slices.Compact(slices.Sorted(slices.Values(waiting)))
	}
	if r.state, r.full = link.Default, nil; found.log.firstShard != nil && found.failure == nil {
		if found.failure = found.describeModules(); found.failure == nil {
			found.carryOut()
		}
	}
	waiting, r.waitingFor = r.waitingFor, nil
	switch {
	case found.log.firstShard == nil: // It had ended.
	case found.failure == nil:
		r.result.Completed++
		r.pool.Stats.Transactions.Recovered++
	case isFinal(found.failure):
		found.giveUp()
	}
	if found.log.firstShard != nil && found.failure != nil {
		r.result.Faults = append(r.result.Faults, found.failure)
		if waiting = append(waiting, r.waitingFor...); len(waiting) == 0 {
			waiting = namesOf(found.awaited(nil))
		}
		r.waitingFor = nil
		return waiting
	}
	found.deleteRest()
	return nil
}

// describeModules asks a shard about the transaction's commands that the table lacks. The log has only their words.
func (r *run) describeModules() error {
	for i := range r.x.steps {
		s := &r.x.steps[i]
		if s.cmd.Spec.ID != command.Other {
			continue
		}
		reply := r.task.Call(r.log.firstShard, "COMMAND", "INFO", string(s.cmd.Args[0]))
		if err := errorOf(reply.Reply()); err != nil && !isLasting(err) {
			return err
		}
		spec := command.FromInfo(reply.At(0))
		if spec == nil {
			return fmt.Errorf("%w: shard %s does not know the command %.100q", errGivenUp, r.log.firstShard.Name, s.cmd.Args[0])
		}
		s.cmd = call.Decode(spec, s.cmd.Encoded)
	}
	return nil
}

// checkResumption is for the first write after a replay, which the dead proxy may have made already.
// If the recovery has found an entry on its shard, it would have found that write's too.
func (r *run) checkResumption(s *pool.Shard) error {
	isFirst := r.isResumed
	if r.isResumed = false; !isFirst || len(r.log.stored[s]) > 0 {
		return nil
	}
	return r.doubtEviction(s)
}

// withHashes adds those of a run's log to some keys.
func withHashes(keys *claim.Keys, hashes []uint64) *claim.Keys {
	all := *keys
	for _, hash := range hashes {
		if all.Hashes = append(all.Hashes, claim.Hash(hash)); hash == 0 {
			all.Scope = claim.WholePool
		}
	}
	return claim.Index(all)
}
