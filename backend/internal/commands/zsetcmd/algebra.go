package zsetcmd

import (
	"iter"
	"math"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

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
func (m *combination) parse(c *commands.Context, args [][]byte) error {
	keyCount, err := parse.Index(args[0])
	switch {
	case err != nil:
		return err
	case keyCount < 1:
		return reply.Errorf("ERR at least 1 input key is needed for '%s' command", c.Spec.Name)
	case keyCount >= len(args):
		return command.ErrSyntax
	}
	for _, key := range args[1 : 1+keyCount] {
		var value keyspace.Value = new(zset.Set)
		if entry := c.DB.Read(key); entry != nil {
			value = c.DB.Value(entry)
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
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case mergesScores && o.With("weights", len(m.operands)):
			for i := range m.operands {
				var ok bool
				if m.operands[i].weight, ok = number.ParseDouble(o.Next()); !ok {
					return resp.ServerError("ERR weight value is not a float")
				}
			}
		case mergesScores && o.With("aggregate", 1):
			m.aggregate, err = parseAggregate(o.Next())
		case !m.stores && !m.counts && o.Flag("withscores"):
			m.withScores = true
		case m.counts && o.With("limit", 1):
			m.limit, err = parse.AtLeast(o.Next(), 0, command.ErrNegativeLimit)
		default:
			err = command.ErrSyntax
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
	case command.Is(arg, "sum"):
		return sumScores, nil
	case command.Is(arg, "min"):
		return keepUnless(func(total, score float64) bool { return score < total }), nil
	case command.Is(arg, "max"):
		return keepUnless(func(total, score float64) bool { return score > total }), nil
	}
	return nil, command.ErrSyntax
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

func (m *combination) compute(c *commands.Context, args [][]byte) (*zset.Set, error) {
	if err := m.parse(c, args); err != nil {
		return nil, err
	}
	result := new(zset.Set)
	for member, score := range m.members {
		result.Put(member, score, settings.Packing{}) // unpacked, since members come in any order
	}
	return result, nil
}

func (m combination) answer(c *commands.Context, args [][]byte) error {
	result, err := m.compute(c, args[1:])
	if err == nil {
		replyWithSpan(c, result, zset.Span{To: result.Len()}, zset.Ascending, m.withScores)
	}
	return err
}

func (m combination) store(c *commands.Context, args [][]byte) error {
	result, err := m.compute(c, args[2:])
	if err == nil {
		c.StoreResult(args[1], result.Repacked(c.Settings.Sorted), keyspace.SortedSet.Event(c.Spec.Name))
		c.Reply.Int(result.Len())
	}
	return err
}

func (m combination) count(c *commands.Context, args [][]byte) error {
	if err := m.parse(c, args[1:]); err != nil {
		return err
	}
	count := 0
	for range m.members {
		if count++; count == m.limit {
			break
		}
	}
	c.Reply.Int(count)
	return nil
}
