package crossshard

import (
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// moveMember is SMOVE.
func moveMember(t *task.Task, cmd *call.Call) commit.Plan {
	operands, member := operandsOf(t, cmd), string(cmd.Args[3])
	if _, failure := find(t, operands); failure.IsError() {
		return refuse(failure)
	}
	source, destination := operands[0], operands[1]
	if !source.exists {
		return commit.Answered(outcome.Int(0))
	}
	holds := askExisting(t, operands, func(o operand) []string { return []string{"SISMEMBER", o.key, member} })
	if failure, failed := holds.FirstError(); failed {
		return answer(failure)
	}
	if holds[0].Int == 0 {
		return commit.Answered(outcome.Int(0))
	}
	return commit.Plan{
		Writes: []commit.Write{write(source.owner, "SREM", source.key, member), write(destination.owner, "SADD", destination.key, member)},
		Reply:  always(outcome.Int(1)),
	}
}

// listEnd says how an end of a list is pushed to, popped from and indexed.
type listEnd struct{ push, pop, index string }

var leftEnd, rightEnd = listEnd{"LPUSH", "LPOP", "0"}, listEnd{"RPUSH", "RPOP", "-1"}

func parseListEnd(word []byte) (end listEnd, ok bool) {
	if command.Is(word, "left") {
		return leftEnd, true
	}
	return rightEnd, command.Is(word, "right")
}

// moveElement is LMOVE and RPOPLPUSH, and one try of their blocking forms.
func moveElement(t *task.Task, cmd *call.Call) commit.Plan {
	operands, from, to := operandsOf(t, cmd), rightEnd, leftEnd
	if strings.HasSuffix(cmd.Spec.Name, "lmove") {
		var fromOK, toOK bool
		from, fromOK = parseListEnd(cmd.Args[3])
		if to, toOK = parseListEnd(cmd.Args[4]); !fromOK || !toOK {
			return commit.Answered(outcome.Error(command.ErrSyntax))
		}
	}
	if cmd.Blocks() {
		if failure := rehearse(t, cmd, operands); failure.IsError() {
			return answer(failure)
		}
	}
	if _, failure := find(t, operands); failure.IsError() {
		return refuse(failure)
	}
	source, destination, nothing := operands[0], operands[1], commit.Answered(outcome.Of(resp.AppendNull(nil, t.State().Protocol)))
	if !source.exists {
		return nothing
	}
	reads := askExisting(t, operands, func(o operand) []string {
		if o == source {
			return []string{"LINDEX", o.key, from.index}
		}
		return []string{"LLEN", o.key}
	})
	element := reads[0]
	if element.Null {
		return nothing
	}
	if failure, failed := reads.FirstError(); failed {
		return answer(failure)
	}
	return commit.Plan{
		Writes: []commit.Write{write(source.owner, from.pop, source.key), write(destination.owner, to.push, destination.key, element.String())},
		Reply:  always(element.Reply()),
	}
}
