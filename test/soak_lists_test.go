package test

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/internal/redis/resp"
)

const (
	soakLists = 8
	// listLength entries are tried on a list before it is checked and replaced.
	listLength   = 200
	appendScript = "redis.call('RPUSH', KEYS[1], ARGV[1]) return {KEYS[1], ARGV[1]}"
)

func appendScriptID() string { return fmt.Sprintf("%x", sha1.Sum([]byte(appendScript))) }

// entries is what a client was told of the rising numbers that it sent to one place.
type entries map[int]outcome

// check holds what has arrived against that. As many as excused may be missing.
func (e entries) check(arrived []int, excused int) error {
	seen, previous := map[int]bool{}, 0
	for _, number := range arrived {
		switch told, sent := e[number]; {
		case !sent:
			return fmt.Errorf("%d was never sent there", number)
		case told == refused:
			return fmt.Errorf("%d is there, although it was not applied", number)
		case seen[number]:
			return fmt.Errorf("%d is there twice", number)
		case told == acknowledged && number < previous:
			return fmt.Errorf("%d comes after %d", number, previous)
		case told == acknowledged:
			previous = number
		}
		seen[number] = true
	}
	lost := slices.DeleteFunc(slices.Sorted(maps.Keys(e)), func(number int) bool { return e[number] != acknowledged || seen[number] })
	if len(lost) > excused {
		return fmt.Errorf("%d were acknowledged, and are lost", lost)
	}
	return nil
}

// note is for [write]. verify judges the reply if that is no error.
func (e entries) note(number int, verify func(resp.Value) bool) func(outcome, resp.Value) error {
	return func(told outcome, reply resp.Value) error {
		if e[number] = told; told == acknowledged && !verify(reply) {
			return fmt.Errorf("that is no reply to the sending of %d", number)
		}
		return nil
	}
}

func isCount(reply resp.Value) bool { return reply.Kind == resp.KindInt }

// numberIn is 0, which nobody sends, for anything else.
func numberIn(reply resp.Value) int {
	number, _ := strconv.Atoi(reply.String())
	return number
}

type list struct {
	key string
	entries
}

// lists appends unique numbers by plain commands, transactions and scripts.
type lists struct {
	*soakClient
	open [soakLists]list
}

func newLists(c *soakClient) workload {
	l := &lists{soakClient: c}
	for i := range l.open {
		l.open[i] = l.newList()
	}
	return l
}

func (l *lists) newList() list { return list{fmt.Sprint(l.name, ":list:", l.next()), entries{}} }

func (l *lists) round() error {
	var steps []step
	for range pick(l.Rand, 1, 1, 4, 16) {
		steps = append(steps, l.append(pick(l.Rand, l.open[:]...))...)
	}
	if err := l.exchange(steps...); err != nil {
		return err
	}
	for i, full := range l.open {
		if len(full.entries) >= listLength {
			l.open[i] = l.newList()
			return l.retire(full)
		}
	}
	return nil
}

func (l *lists) append(to list) []step {
	number := l.next()
	text := strconv.Itoa(number)
	echoes := func(reply resp.Value) bool { return string(reply.Raw) == string(resp.AppendCommand(nil, to.key, text)) }
	switch l.IntN(6) {
	case 0:
		return []step{write(to.note(number, echoes), "EVAL", appendScript, "1", to.key, text)}
	case 1:
		return []step{write(to.note(number, echoes), "EVALSHA", appendScriptID(), "1", to.key, text)}
	case 2:
		return transact(to, number, false)
	case 3:
		return transact(to, number, true)
	}
	return []step{write(to.note(number, isCount), "RPUSH", to.key, text)}
}

func transact(to list, number int, watched bool) (steps []step) {
	const queued = "+QUEUED\r\n"
	if watched {
		steps = append(steps, read(func(reply resp.Value) error { return expectOK(acknowledged, reply) }, "WATCH", to.key))
	}
	note := to.note(number, func(reply resp.Value) bool {
		return len(reply.Elements) == 2 && isCount(reply.Elements[0]) && numberIn(reply.Elements[1]) == number
	})
	return append(steps, exactly(ok, "MULTI"), exactly(queued, "RPUSH", to.key, strconv.Itoa(number)), exactly(queued, "LINDEX", to.key, "-1"),
		write(func(told outcome, reply resp.Value) error {
			if watched && reply.Null {
				told = refused
			}
			return note(told, reply)
		}, "EXEC"))
}

func (l *lists) retire(full list) error {
	check := read(func(reply resp.Value) error {
		var numbers []int
		for _, element := range reply.Elements {
			numbers = append(numbers, numberIn(element))
		}
		return full.check(numbers, 0)
	}, "LRANGE", full.key, "0", "-1")
	if err := l.insist(func() []step { return []step{check} }); err != nil {
		return err
	}
	return l.exchange(discard(full.key))
}

func (l *lists) audit() error {
	for _, list := range l.open {
		if err := l.retire(list); err != nil {
			return err
		}
	}
	return nil
}
