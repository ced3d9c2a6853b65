package crossshard

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// setIfNoneExists is MSETNX.
func setIfNoneExists(t *task.Task, cmd *call.Call) commit.Plan {
	if len(cmd.Args)%2 == 0 {
		return commit.Answered(outcome.Error(command.WrongArity(cmd.Spec)))
	}
	operands := operandsOf(t, cmd)
	if _, failure := find(t, operands); failure.IsError() {
		return refuse(failure)
	}
	if slices.ContainsFunc(operands, exists) {
		return commit.Answered(outcome.Int(0))
	}
	plan := commit.Plan{Reply: always(outcome.Int(1))}
	for _, o := range operands {
		plan.Writes = append(plan.Writes, write(o.owner, "MSET", o.key, string(cmd.Args[o.index+1])))
	}
	return plan
}

// setWithOptions is MSETEX. The proxy decides NX and XX, and the shards get the other options.
func setWithOptions(t *task.Task, cmd *call.Call) commit.Plan {
	operands := operandsOf(t, cmd)
	var ifNone, ifAll bool
	var options, rehearsed []string
	for _, word := range cmd.Args[operands[len(operands)-1].index+2:] {
		nx, xx := command.Is(word, "nx"), command.Is(word, "xx")
		ifNone, ifAll = ifNone || nx, ifAll || xx
		// XX keeps the rehearsal from setting its key. With NX as well, it fails as the command would.
		if nx && !slices.ContainsFunc(cmd.Args[operands[len(operands)-1].index+2:], func(word []byte) bool { return command.Is(word, "xx") }) {
			word = []byte("XX")
		}
		if rehearsed = append(rehearsed, string(word)); !nx && !xx {
			options = append(options, string(word))
		}
	}
	if !ifNone && !ifAll {
		rehearsed = slices.Insert(rehearsed, 0, "XX")
	}
	owner := operands[0].owner
	t.Forward(t.SharedLinkTo(owner), call.Rehearsal(cmd)) // An older shard says in its own words that it lacks the command.
	ask(t, owner, append([]string{"MSETEX", "1", absentKey, ""}, rehearsed...)...)
	reads, failure := find(t, operands)
	switch refusal, _ := reads[0].Reply().Aborted(); {
	case failure.IsError():
		return refuse(failure)
	case refusal.IsError():
		return refuse(refusal)
	case !reads[1].Succeeded():
		return answer(reads[1].Reply())
	case slices.ContainsFunc(operands, func(o operand) bool { return ifNone && o.exists || ifAll && !o.exists }):
		return commit.Answered(outcome.Int(0))
	}
	plan := commit.Plan{Reply: resultAt(0)}
	for _, o := range operands {
		plan.Writes = append(plan.Writes, write(o.owner, append([]string{"MSETEX", "1", o.key, string(cmd.Args[o.index+1])}, options...)...))
	}
	return plan
}
