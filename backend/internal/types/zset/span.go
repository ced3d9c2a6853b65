package zset

import (
	"bytes"

	"keyway/backend/internal/container/ranktree"
	"keyway/internal/redis/number"
)

// Span is the ranks from From up to but excluding To, which is never less.
type Span struct{ From, To int }

// Len returns the number of ranks.
func (s Span) Len() int { return s.To - s.From }

// Limit skips offset ranks in the given direction and keeps the next count, or
// all the rest if count is negative.
func (s Span) Limit(direction Direction, offset, count int) Span {
	if offset < 0 || offset >= s.Len() {
		return Span{}
	}
	if count < 0 || count > s.Len()-offset {
		count = s.Len() - offset
	}
	if direction == Descending {
		return Span{s.To - offset - count, s.To - offset}
	}
	return Span{s.From + offset, s.From + offset + count}
}

// Interval selects members by their place in the order.
type Interval interface {
	// SpanIn returns the ranks that the selected members have in s.
	SpanIn(s *Set) Span
}

// search returns the rank of the first member that has reached a goal, or Len.
func (s *Set) search(reached func(member []byte, score float64) bool) (rank int) {
	if s.large != nil {
		return s.large.order.Search(func(item ranktree.Item) bool { return reached(memberOf(item), item.Score) })
	}
	for member, score := range s.All() {
		if reached(member, score) {
			break
		}
		rank++
	}
	return rank
}

// ScoreBound is one end of a [ScoreInterval].
type ScoreBound struct {
	Score     float64
	Exclusive bool
}

// ScoreInterval selects by score.
type ScoreInterval struct{ Min, Max ScoreBound }

// ParseScoreInterval reads ends such as 1.5, (1.5 and -inf.
func ParseScoreInterval(minText, maxText []byte) (interval ScoreInterval, ok bool) {
	parse := func(text []byte) (bound ScoreBound, ok bool) {
		text, bound.Exclusive = bytes.CutPrefix(text, []byte("("))
		bound.Score, ok = number.ParseLenientDouble(text)
		return bound, ok
	}
	if interval.Min, ok = parse(minText); ok {
		interval.Max, ok = parse(maxText)
	}
	return interval, ok
}

// SpanIn implements [Interval].
func (i ScoreInterval) SpanIn(s *Set) Span {
	from := s.search(func(_ []byte, score float64) bool {
		return score > i.Min.Score || score == i.Min.Score && !i.Min.Exclusive
	})
	to := s.search(func(_ []byte, score float64) bool {
		return score > i.Max.Score || score == i.Max.Score && i.Max.Exclusive
	})
	return Span{from, max(from, to)}
}

// NameInterval selects by the members' bytes, among members of one score.
type NameInterval struct{ min, max nameBound }

type nameBound struct {
	mark byte // one of - + ( [
	name []byte
}

// ParseNameInterval reads ends such as [a, (a, - and +, and keeps their bytes.
func ParseNameInterval(minText, maxText []byte) (interval NameInterval, ok bool) {
	parse := func(text []byte) (nameBound, bool) {
		if len(text) == 0 {
			return nameBound{}, false
		}
		mark := text[0]
		return nameBound{mark, text[1:]}, mark == '(' || mark == '[' || len(text) == 1 && (mark == '-' || mark == '+')
	}
	if interval.min, ok = parse(minText); ok {
		interval.max, ok = parse(maxText)
	}
	return interval, ok
}

// SpanIn implements [Interval].
func (i NameInterval) SpanIn(s *Set) Span {
	from, to := i.min.rankIn(s, '['), i.max.rankIn(s, '(')
	return Span{from, max(from, to)}
}

// rankIn returns where the bound cuts s. With the mark cutsBefore, that is in
// front of the member that it names.
func (b nameBound) rankIn(s *Set, cutsBefore byte) int {
	switch b.mark {
	case '-':
		return 0
	case '+':
		return s.Len()
	}
	return s.search(func(member []byte, _ float64) bool {
		order := bytes.Compare(member, b.name)
		return order > 0 || order == 0 && b.mark == cutsBefore
	})
}
