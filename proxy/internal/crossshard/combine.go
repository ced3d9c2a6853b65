package crossshard

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/hyperloglog"
	"keyway/internal/redis/lcs"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/setalgebra"
	"keyway/proxy/internal/task"
)

func combineSets(t *task.Task, cmd *call.Call) outcome.Reply {
	operands := operandsOf(t, cmd)
	if failure := rehearse(t, cmd, operands); failure.IsError() {
		return failure
	}
	_, sizeBytes, failure := measure(t, operands)
	if failure.IsError() {
		return failure
	}
	for _, o := range operands {
		t.Send(o.owner, "SMEMBERS", o.key)
	}
	return combine(t, cmd, operands, make([]setalgebra.Input, len(operands)), sizeBytes)
}

func combineSortedSets(t *task.Task, cmd *call.Call) outcome.Reply {
	operands := operandsOf(t, cmd)
	for _, o := range operands {
		t.Send(o.owner, "TYPE", o.key)
	}
	kinds, sizeBytes, failure := measure(t, operands)
	if failure.IsError() {
		return failure
	}
	if slices.ContainsFunc(kinds, func(kind outcome.Value) bool { return !slices.Contains([]string{"none", "set", "zset"}, kind.String()) }) {
		return outcome.Error(command.ErrWrongType)
	}
	if failure := rehearse(t, cmd, operands); failure.IsError() {
		return failure
	}
	inputs := make([]setalgebra.Input, len(operands))
	for i, o := range operands {
		switch inputs[i].Scored = kinds[i].String() != "set"; kinds[i].String() {
		case "set":
			t.Send(o.owner, "SMEMBERS", o.key)
		case "zset":
			t.Send(o.owner, "ZRANGE", o.key, "0", "-1", "WITHSCORES")
		default: // TYPE has notified of the miss already. This reply has no members either.
			t.Send(o.owner, "PING")
		}
	}
	return combine(t, cmd, operands, inputs, sizeBytes)
}

// combine computes the reply from the members that have been asked for.
func combine(t *task.Task, cmd *call.Call, operands []operand, inputs []setalgebra.Input, sizeBytes int) (reply outcome.Reply) {
	contents, protocol := t.Collect(), t.State().Protocol
	if failure, failed := contents.FirstError(); failed {
		return failure
	}
	c, ok := setalgebra.Parse(cmd.Spec, len(operands), cmd.Args[operands[len(operands)-1].index+1:])
	if !ok {
		return outcome.Error(command.ErrSyntax)
	}
	for i, content := range contents {
		inputs[i].Members = content.Value
	}
	t.Compute(sizeBytes, func() { reply = outcome.Of(c.Reply(protocol, inputs)) })
	return reply
}

// fetchStrings returns each operand's reply to GET, which may be an error about its type.
func fetchStrings(t *task.Task, operands []operand) (values outcome.Values, failure outcome.Reply) {
	if _, _, failure := measure(t, operands); failure.IsError() {
		return nil, failure
	}
	for _, o := range operands {
		t.Send(o.owner, "GET", o.key)
	}
	values = t.Collect()
	if index := slices.IndexFunc(values, func(v outcome.Value) bool { return !v.Succeeded() && v.String() != command.ErrWrongType.Error() }); index >= 0 {
		return nil, values[index].Reply()
	}
	return values, failure
}

// countUnion is PFCOUNT.
func countUnion(t *task.Task, cmd *call.Call) (reply outcome.Reply) {
	sketches, failure := fetchStrings(t, operandsOf(t, cmd))
	if failure.IsError() {
		return failure
	}
	t.Compute(len(sketches)*hyperloglog.RegisterCount, func() {
		var union hyperloglog.Union
		for _, sketch := range sketches {
			err := sketch.Err()
			if err == nil && !sketch.Null {
				err = union.Merge(sketch.Text)
			}
			if err != nil {
				reply = outcome.Error(err)
				return
			}
		}
		reply = outcome.Int(union.Count())
	})
	return reply
}

func commonSubsequence(t *task.Task, cmd *call.Call) (reply outcome.Reply) {
	values, failure := fetchStrings(t, operandsOf(t, cmd))
	if failure.IsError() {
		return failure
	}
	if _, failed := values.FirstError(); failed {
		return outcome.Error(lcs.ErrNotStrings)
	}
	a, b, protocol := values[0].Text, values[1].Text, t.State().Protocol
	t.Compute(len(a)*len(b), func() {
		var err error
		if reply.Raw, err = lcs.AppendReply(nil, protocol, a, b, cmd.Args[3:], resp.MaxArgumentBytes); err != nil {
			reply = outcome.Error(err)
		}
	})
	return reply
}
