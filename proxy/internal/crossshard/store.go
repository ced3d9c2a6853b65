package crossshard

import (
	"cmp"
	"slices"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/task"
)

// These reads fail as a command that takes such a source does, without fetching its members.

func checkSet(o operand) []string       { return []string{"SCARD", o.key} }
func checkSortedSet(o operand) []string { return []string{"ZCARD", o.key} }
func checkAnySet(o operand) []string    { return []string{"ZINTERCARD", "2", o.key, absentKey} }
func checkString(o operand) []string    { return []string{"STRLEN", o.key} }

// checkSketch names two keys, since with one PFCOUNT would store its count.
func checkSketch(o operand) []string { return []string{"PFCOUNT", o.key, absentKey} }

// precedence says when Redis checks a command's options, compared to its sources.
type precedence uint8

const (
	optionsFirst precedence = iota
	optionsLast
	// optionsWithData are checked last and may name a member, so only the command itself can tell.
	optionsWithData
)

// storing returns the planner of a command that computes one key from others. The destination's
// shard runs it, over temporary copies of the sources that it lacks.
func storing(check func(operand) []string, order precedence) commit.Planner {
	return func(t *task.Task, cmd *call.Call) commit.Plan {
		operands := operandsOf(t, cmd)
		destination, sources := splitStore(cmd, operands)
		isLocal := func(o operand) bool { return o.owner == destination.owner }

		rehearsal := cmd.Words()
		for _, o := range operands {
			rehearsal[o.index] = absentKey
		}
		if cmd.Spec.Name == "pfmerge" { // It has no options, and would make its destination from nothing.
			rehearsal = []string{"PING"}
		}
		ask(t, destination.owner, rehearsal...)
		for _, o := range sources {
			if !isLocal(o) {
				ask(t, o.owner, "MEMORY", "USAGE", o.key)
			}
		}
		reads, failure := find(t, sources)
		if !failure.IsError() {
			failure, _ = reads[1:].FirstError()
		}
		if failure.IsError() {
			return refuse(failure)
		}

		rehearsed := reads[0].Reply()
		if rehearsed.IsError() && order == optionsFirst {
			return answer(rehearsed)
		}
		for i, checked := range askExisting(t, sources, check) {
			if !checked.Succeeded() {
				reportMisses(t, sources[:i])
				return answer(checked.Reply())
			}
		}
		if rehearsed.IsError() && order == optionsLast {
			reportMisses(t, sources)
			return answer(rehearsed)
		}
		if failure := checkSize(t, operands, int(reads[1:].Sum())); failure.IsError() {
			return refuse(failure)
		}
		return overCopies(t, cmd, destination, slices.DeleteFunc(sources, isLocal))
	}
}

// splitStore tells a command's destination from its sources. Only PFMERGE's is both,
// though Redis declares the same of SINTERSTORE's.
func splitStore(cmd *call.Call, operands []operand) (destination operand, sources []operand) {
	for _, access := range cmd.Spec.Keys(cmd.Args) {
		if access.Writes() {
			destination = operands[0]
		}
		if !access.Writes() || cmd.Spec.Name == "pfmerge" {
			sources = append(sources, operands[0])
		}
		operands = operands[1:]
	}
	return destination, sources
}

// overCopies runs a command on its destination's shard, with copies in place of the sources that are elsewhere.
func overCopies(t *task.Task, cmd *call.Call, destination operand, sources []operand) commit.Plan {
	reportMisses(t, sources)
	present := slices.DeleteFunc(slices.Clone(sources), func(o operand) bool { return !o.exists })
	snapshots, refusal := fetch(t, present, destination.owner)
	if refusal != nil {
		return commit.Plan{Refusal: refusal}
	}
	// A key that is named twice gets one copy.
	names, words, unlink := map[string]string{}, cmd.Words(), []string{"UNLINK"}
	var writes []commit.Write
	for i, o := range present {
		if names[o.key] == "" && snapshots[i].payload != "" {
			names[o.key] = temporaryName()
			writes, unlink = append(writes, write(destination.owner, "RESTORE", names[o.key], "0", snapshots[i].payload)), append(unlink, names[o.key])
		}
	}
	for _, o := range sources {
		words[o.index] = cmp.Or(names[o.key], absentKey)
	}
	plan := commit.Plan{Writes: append(writes, write(destination.owner, words...)), Reply: resultAt(len(writes))}
	if len(writes) > 0 {
		plan.Writes = append(plan.Writes, write(destination.owner, unlink...))
	}
	return plan
}
