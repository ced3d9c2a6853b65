package crossshard

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// popOne returns a function that gives a pop's words for one of its keys. It is nil
// if the count of keys has swallowed the end to pop from.
func popOne(cmd *call.Call, operands []operand) func(operand) []string {
	words := cmd.Words()
	before, after := words[:operands[0].index], words[operands[len(operands)-1].index+1:]
	if len(after) == 0 {
		return nil
	}
	if cmd.Spec.Flags.Has(command.MovableKeys) {
		before[len(before)-1] = "1"
	}
	return func(o operand) []string { return slices.Concat(before, []string{o.key}, after) }
}

// popFirst pops from the first key that has anything, one key at a time, so that
// it never takes an element that it does not deliver.
func popFirst(t *task.Task, cmd *call.Call) (reply outcome.Reply) {
	operands := operandsOf(t, cmd)
	from := popOne(cmd, operands)
	if from == nil {
		return outcome.Error(command.ErrSyntax)
	}
	for _, o := range operands {
		if reply = blocking.Try(t, o.owner, call.New(from(o)...)); !reply.IsNull() {
			break
		}
	}
	return reply
}

// planPop is popFirst inside a transaction, where nothing blocks. The first key
// that exists has an element, or else the wrong type.
func planPop(t *task.Task, cmd *call.Call) commit.Plan {
	operands := operandsOf(t, cmd)
	if failure := rehearse(t, cmd, operands); failure.IsError() {
		return answer(failure)
	}
	if _, failure := find(t, operands); failure.IsError() {
		return refuse(failure)
	}
	first := slices.IndexFunc(operands, exists)
	if first < 0 {
		return commit.Answered(outcome.Of(resp.AppendNullArray(nil, t.State().Protocol)))
	}
	return commit.Plan{Writes: []commit.Write{write(operands[first].owner, popOne(cmd, operands)(operands[first])...)}, Reply: resultAt(0)}
}
