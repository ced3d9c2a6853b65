// Package crossshard computes the commands whose keys are on several shards.
//
// One that changes a single key at most, and needs no other to stand still, runs in its client's task and
// takes each key at its own instant. Any other has a [commit.Planner], which reads under a claim and returns
// writes for single shards.
//
// Wherever it can, a planner leaves the work to a shard: that runs the client's own command, with reserved
// names for the keys that it lacks. Replies, errors, encodings and notifications are then the shard's, whatever
// its version. The proxy passes on no notification or invalidation about a reserved name.
package crossshard

import (
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// Way is how some commands are computed.
type Way struct {
	// Run computes one outside a transaction. It is nil for those that need a claim even there.
	Run task.Func
	// Plan prepares one under a claim.
	Plan     commit.Planner
	Commands []string
}

// Ways lists every command that can be.
func Ways() []Way {
	return []Way{
		reading(combineSets, "sinter", "sintercard", "sunion", "sdiff"),
		reading(combineSortedSets, "zinter", "zintercard", "zunion", "zdiff"),
		reading(countUnion, "pfcount"),
		reading(commonSubsequence, "lcs"),
		reading(readStreams, "xread"),
		{popFirst, planPop, []string{"lmpop", "zmpop", "blpop", "brpop", "blmpop", "bzpopmin", "bzpopmax", "bzmpop"}},

		claiming(setIfNoneExists, "msetnx"),
		claiming(setWithOptions, "msetex"),
		claiming(rename, "rename", "renamenx"),
		claiming(copyKey, "copy"),
		claiming(moveMember, "smove"),
		claiming(moveElement, "lmove", "rpoplpush", "blmove", "brpoplpush"),
		claiming(readGroups, "xreadgroup"),
		claiming(sortKey, "sort", "sort_ro"),
		claiming(storing(checkSet, optionsFirst), "sinterstore", "sunionstore", "sdiffstore"),
		claiming(storing(checkAnySet, optionsLast), "zinterstore", "zunionstore", "zdiffstore"),
		claiming(storing(checkSortedSet, optionsFirst), "zrangestore"),
		claiming(storing(checkSortedSet, optionsWithData), "geosearchstore", "georadius", "georadiusbymember"),
		claiming(storing(checkString, optionsFirst), "bitop"),
		claiming(storing(checkSketch, optionsFirst), "pfmerge"),
	}
}

// reading is the way of commands that change nothing.
func reading(run task.Func, commands ...string) Way { return Way{run, Reading(run), commands} }

func claiming(plan commit.Planner, commands ...string) Way { return Way{nil, plan, commands} }

// Reading is the planner of a command that changes nothing.
func Reading(run task.Func) commit.Planner {
	return func(t *task.Task, cmd *call.Call) commit.Plan { return answer(run(t, cmd)) }
}

// answer is the plan of a command that writes nothing. An error about a shard's own state
// is not the command's result, and refuses its whole transaction.
func answer(reply outcome.Reply) commit.Plan {
	isResult := !reply.IsError() || reply.HasCode("ERR ") || reply.HasCode("WRONGTYPE ") || reply.HasCode("NOGROUP ") || reply.HasCode("INVALIDOBJ ")
	if reply.Failure != nil || !isResult {
		return refuse(reply)
	}
	return commit.Answered(reply)
}

// refuse is the plan of a command that cannot be carried out, because of an error that one Redis would not have met.
func refuse(failure outcome.Reply) commit.Plan {
	if failure.Failure != nil {
		return commit.Plan{Refusal: failure.Failure}
	}
	return commit.Plan{Refusal: failure.Decode().Err()}
}
