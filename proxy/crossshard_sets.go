package proxy

import (
	"slices"

	"keyway/internal/command"
	"keyway/proxy/internal/setalgebra"
)

func (t *task) combineSets(cmd call) []byte {
	operands := t.operands(cmd)
	if failure := t.rehearse(cmd, operands); failure != nil {
		return failure
	}
	sizeBytes, failure := t.inspect(operands)
	if failure != nil {
		return failure
	}
	for _, o := range operands {
		t.send(t.linkTo(o.owner), "SMEMBERS", o.key)
	}
	return t.combine(cmd, operands, sizeBytes)
}

func (t *task) combineSortedSets(cmd call) []byte {
	operands := t.operands(cmd)
	sizeBytes, failure := t.inspect(operands)
	if failure != nil {
		return failure
	}
	if slices.ContainsFunc(operands, func(o operand) bool { return o.kind != "none" && o.kind != "set" && o.kind != "zset" }) {
		return errorReply(command.ErrWrongType)
	}
	if failure := t.rehearse(cmd, operands); failure != nil {
		return failure
	}
	for i, o := range operands {
		if o.kind == "set" {
			t.send(t.linkTo(o.owner), "SMEMBERS", o.key)
		} else {
			operands[i].kind = "zset"
			t.send(t.linkTo(o.owner), "ZRANGE", o.key, "0", "-1", "WITHSCORES")
		}
	}
	return t.combine(cmd, operands, sizeBytes)
}

// combine computes the reply from the members that have been asked for.
func (t *task) combine(cmd call, operands []operand, sizeBytes int) (reply []byte) {
	contents, protocol := t.collect(), t.lane.protocol
	if failure := firstError(contents); failure != nil {
		return failure
	}
	c, ok := setalgebra.Parse(cmd.spec, len(operands), cmd.args[operands[len(operands)-1].index+1:])
	if !ok {
		return errorReply(command.ErrSyntax)
	}
	inputs := make([]setalgebra.Input, len(operands))
	for i, content := range contents {
		inputs[i] = setalgebra.Input{Members: content, Scored: operands[i].kind == "zset"}
	}
	t.compute(sizeBytes, func() { reply = c.Reply(protocol, inputs) })
	return reply
}
