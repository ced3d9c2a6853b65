package backend

import (
	"iter"
	"math"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/number"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/zset"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

func sortedSetAlgebraCommands() family {
	return family{
		"zunion":      combination{operation: union}.answer,
		"zinter":      combination{operation: intersection}.answer,
		"zdiff":       combination{operation: difference}.answer,
		"zunionstore": combination{operation: union, stores: true}.store,
		"zinterstore": combination{operation: intersection, stores: true}.store,
		"zdiffstore":  combination{operation: difference, stores: true}.store,
		"zintercard":  combination{operation: intersection, counts: true}.count,
	}
}

type zsetOperation uint8

const (
	union zsetOperation = iota
	intersection
	difference
)

// scored is a sorted set, or a set in which every score is 1.
type scored interface {
	Len() int
	Score(member []byte) (float64, bool)
	All() iter.Seq2[[]byte, float64]
}

type unscoredSet struct{ *set.Set }

func (s unscoredSet) Score(member []byte) (float64, bool) { return 1, s.Contains(member) }

func (s unscoredSet) All() iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) {
		s.Set.All()(func(member []byte) bool { return yield(member, 1) })
	}
}

type operand struct {
	scored
	weight float64
}

// weigh keeps the compiler from fusing the product into a sum, which would round
// differently from one processor to another.
func (o operand) weigh(score float64) float64 { return float64(score * o.weight) }

// combination is ZUNION or one of its relatives.
type combination struct {
	operation      zsetOperation
	stores, counts bool

	operands   []operand
	aggregate  func(total, score float64) float64
	withScores bool
	limit      int
}

// parse reads: numkeys key [key ...] [option ...].
func (m *combination) parse(c *client, args [][]byte) error {
	keyCount, err := parseIndex(args[0])
	switch {
	case err != nil:
		return err
	case keyCount < 1:
		return reply.Errorf("ERR at least 1 input key is needed for '%s' command", c.spec.Name)
	case keyCount >= len(args):
		return errSyntax
	}
	for _, key := range args[1 : 1+keyCount] {
		var value keyspace.Value = new(zset.Set)
		if entry := c.db.Read(key); entry != nil {
			value = entry.Value()
		}
		switch value := value.(type) {
		case *zset.Set:
			m.operands = append(m.operands, operand{value, 1})
		case *set.Set:
			m.operands = append(m.operands, operand{unscoredSet{value}, 1})
		default:
			return keyspace.ErrWrongType
		}
	}
	return m.parseOptions(args[1+keyCount:])
}

func (m *combination) parseOptions(args [][]byte) (err error) {
	m.aggregate = sumScores
	mergesScores := m.operation != difference && !m.counts
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case mergesScores && o.with("weights", len(m.operands)):
			for i := range m.operands {
				var ok bool
				if m.operands[i].weight, ok = number.ParseDouble(o.next()); !ok {
					return resp.ServerError("ERR weight value is not a float")
				}
			}
		case mergesScores && o.with("aggregate", 1):
			m.aggregate, err = parseAggregate(o.next())
		case !m.stores && !m.counts && o.flag("withscores"):
			m.withScores = true
		case m.counts && o.with("limit", 1):
			m.limit, err = parseAtLeast(o.next(), 0, command.ErrNegativeLimit)
		default:
			err = errSyntax
		}
	}
	return err
}

// parseAggregate's minimum and maximum pass over NaN, unlike Go's.
func parseAggregate(arg []byte) (func(total, score float64) float64, error) {
	keepUnless := func(replaces func(total, score float64) bool) func(total, score float64) float64 {
		return func(total, score float64) float64 {
			if replaces(total, score) {
				return score
			}
			return total
		}
	}
	switch {
	case is(arg, "sum"):
		return sumScores, nil
	case is(arg, "min"):
		return keepUnless(func(total, score float64) bool { return score < total }), nil
	case is(arg, "max"):
		return keepUnless(func(total, score float64) bool { return score > total }), nil
	}
	return nil, errSyntax
}

func sumScores(total, score float64) float64 { return zeroIfNaN(total + score) }

func zeroIfNaN(score float64) float64 {
	if math.IsNaN(score) {
		return 0
	}
	return score
}

// members yields the result in no particular order.
func (m *combination) members(yield func([]byte, float64) bool) {
	if m.operation == difference {
		m.subtract(yield)
		return
	}
	// Smallest first bounds an intersection's work. It also decides how sums round.
	slices.SortStableFunc(m.operands, func(a, b operand) int { return a.Len() - b.Len() })
	if m.operation == intersection {
		m.intersect(yield)
	} else {
		m.unite(yield)
	}
}

func (m *combination) subtract(yield func([]byte, float64) bool) {
	for member, score := range m.operands[0].All() {
		has := func(other operand) bool {
			_, found := other.Score(member)
			return found
		}
		if !slices.ContainsFunc(m.operands[1:], has) && !yield(member, score) {
			return
		}
	}
}

func (m *combination) intersect(yield func([]byte, float64) bool) {
candidates:
	for member, score := range m.operands[0].All() {
		total := zeroIfNaN(m.operands[0].weigh(score))
		for _, other := range m.operands[1:] {
			score, found := other.Score(member)
			if !found {
				continue candidates
			}
			total = m.aggregate(total, other.weigh(score))
		}
		if !yield(member, total) {
			return
		}
	}
}

func (m *combination) unite(yield func([]byte, float64) bool) {
	totals := make(map[string]float64, m.operands[len(m.operands)-1].Len())
	for _, o := range m.operands {
		for member, score := range o.All() {
			score = zeroIfNaN(o.weigh(score))
			if total, found := totals[string(member)]; found {
				score = m.aggregate(total, score)
			}
			totals[string(member)] = score
		}
	}
	for member, total := range totals {
		if !yield([]byte(member), total) {
			return
		}
	}
}

func (m *combination) compute(c *client, args [][]byte) (*zset.Set, error) {
	if err := m.parse(c, args); err != nil {
		return nil, err
	}
	result := new(zset.Set)
	for member, score := range m.members {
		result.Put(member, score, settings.Packing{}) // unpacked, since members come in any order
	}
	return result, nil
}

func (m combination) answer(c *client, args [][]byte) error {
	result, err := m.compute(c, args[1:])
	if err == nil {
		c.replyWithSpan(result, zset.Span{To: result.Len()}, zset.Ascending, m.withScores)
	}
	return err
}

func (m combination) store(c *client, args [][]byte) error {
	result, err := m.compute(c, args[2:])
	if err == nil {
		c.storeResult(args[1], result.Repacked(c.server.settings.Sorted), keyspace.SortedSet.Event(c.spec.Name))
		c.reply.Int(result.Len())
	}
	return err
}

func (m combination) count(c *client, args [][]byte) error {
	if err := m.parse(c, args[1:]); err != nil {
		return err
	}
	count := 0
	for range m.members {
		if count++; count == m.limit {
			break
		}
	}
	c.reply.Int(count)
	return nil
}
