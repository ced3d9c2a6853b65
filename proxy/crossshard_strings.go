package proxy

import (
	"slices"

	"keyway/internal/command"
	"keyway/internal/hyperloglog"
	"keyway/internal/lcs"
	"keyway/internal/resp"
)

// fetchStrings returns each operand's reply to GET, which may be an error about its type.
func (t *task) fetchStrings(operands []operand) (values []resp.Value, failure []byte) {
	if _, failure := t.inspect(operands); failure != nil {
		return nil, failure
	}
	for _, o := range operands {
		t.send(t.linkTo(o.owner), "GET", o.key)
	}
	values = t.collect()
	if index := slices.IndexFunc(values, func(v resp.Value) bool { return !succeeded(v) && v.String() != command.ErrWrongType.Error() }); index >= 0 {
		return nil, values[index].Raw
	}
	return values, nil
}

// countUnion is PFCOUNT.
func (t *task) countUnion(cmd call) (reply []byte) {
	sketches, failure := t.fetchStrings(t.operands(cmd))
	if failure != nil {
		return failure
	}
	t.compute(len(sketches)*hyperloglog.RegisterCount, func() {
		var union hyperloglog.Union
		for _, sketch := range sketches {
			err := sketch.Err()
			if err == nil && !sketch.Null {
				err = union.Merge(sketch.Text)
			}
			if err != nil {
				reply = errorReply(err.Error())
				return
			}
		}
		reply = intReply(union.Count())
	})
	return reply
}

func (t *task) commonSubsequence(cmd call) (reply []byte) {
	values, failure := t.fetchStrings(t.operands(cmd))
	if failure != nil {
		return failure
	}
	if firstError(values) != nil {
		return errorReply(lcs.ErrNotStrings.Error())
	}
	a, b, protocol := values[0].Text, values[1].Text, t.lane.protocol
	t.compute(len(a)*len(b), func() {
		var err error
		if reply, err = lcs.AppendReply(nil, protocol, a, b, cmd.args[3:], resp.MaxArgumentBytes); err != nil {
			reply = errorReply(err.Error())
		}
	})
	return reply
}
