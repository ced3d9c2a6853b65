package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/redis/resp"
)

const (
	soakRegisters   = 40
	largeValueBytes = 2 << 20
)

// register is a key whose values name it, their version and their size.
type register struct {
	key string
	// latest is the last version to be acknowledged, or 0.
	latest int
	// doubtful versions may be applied at any time.
	doubtful []int
}

func (r *register) value(version, padding int) string {
	return fmt.Sprintf("%s %d %d %s", r.key, version, padding, strings.Repeat(string(rune('a'+version%26)), padding))
}

func (r *register) note(version int, told outcome) {
	switch told {
	case acknowledged:
		r.latest = version
	case unknown:
		r.doubtful = append(r.doubtful, version)
	}
}

func (r *register) check(reply resp.Value) error {
	var key string
	var version, padding int
	if !reply.Null {
		_, err := fmt.Sscan(reply.String(), &key, &version, &padding)
		if err != nil || padding > largeValueBytes || reply.String() != r.value(version, padding) {
			return fmt.Errorf("that is no value of %s", r.key)
		}
	}
	if version != r.latest && !slices.Contains(r.doubtful, version) {
		return fmt.Errorf("%s has version %d, but %d was acknowledged; in doubt are %d", r.key, version, r.latest, r.doubtful)
	}
	return nil
}

func (r *register) get() step { return read(r.check, "GET", r.key) }

func (r *register) set(version, padding int) step {
	return write(func(told outcome, reply resp.Value) error {
		r.note(version, told)
		return expectOK(told, reply)
	}, "SET", r.key, r.value(version, padding))
}

func expectOK(told outcome, reply resp.Value) error {
	if told == acknowledged && string(reply.Raw) != ok {
		return errors.New("want OK")
	}
	return nil
}

// values reads and overwrites keys in pipelines, singly and across shards.
type values struct {
	*soakClient
	registers []*register
}

func newValues(c *soakClient) workload {
	v := &values{soakClient: c}
	for i := range soakRegisters {
		v.registers = append(v.registers, &register{key: fmt.Sprint(c.name, ":value:", i)})
	}
	return v
}

func (v *values) round() error {
	var steps []step
	for range pick(v.Rand, 1, 1, 8, 64) {
		switch r, choice := pick(v.Rand, v.registers...), v.IntN(1000); {
		case choice < 2:
			v.soak.tally.count(requestCounts, "large values", 1)
			steps = append(steps, r.set(v.next(), v.IntN(largeValueBytes)))
		case choice < 300:
			steps = append(steps, r.set(v.next(), v.IntN(200)))
		case choice < 400:
			steps = append(steps, v.setMany(v.some()))
		case choice < 500:
			steps = append(steps, getMany(v.some()))
		case choice < 600:
			steps = append(steps, v.marker())
		default:
			steps = append(steps, r.get())
		}
	}
	return v.exchange(steps...)
}

func (v *values) some() []*register {
	first := v.IntN(len(v.registers))
	return v.registers[first:min(first+2+v.IntN(8), len(v.registers))]
}

func (v *values) setMany(registers []*register) step {
	words, version := []string{"MSET"}, v.next()
	for _, r := range registers {
		words = append(words, r.key, r.value(version, v.IntN(200)))
	}
	return write(func(told outcome, reply resp.Value) error {
		for _, r := range registers {
			r.note(version, told)
		}
		return expectOK(told, reply)
	}, words...)
}

func keysOf(registers []*register) (keys []string) {
	for _, r := range registers {
		keys = append(keys, r.key)
	}
	return keys
}

func getMany(registers []*register) step {
	return read(func(reply resp.Value) (err error) {
		if len(reply.Elements) != len(registers) {
			return fmt.Errorf("want %d values", len(registers))
		}
		for i, r := range registers {
			err = errors.Join(err, r.check(reply.Elements[i]))
		}
		return err
	}, append([]string{"MGET"}, keysOf(registers)...)...)
}

func (v *values) audit() error {
	if err := v.insist(func() []step { return []step{getMany(v.registers)} }); err != nil {
		return err
	}
	return v.exchange(discard(keysOf(v.registers)...))
}
