package zsetcmd

import (
	"cmp"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/geo"
	"keyway/backend/internal/types/zset"
)

// geoMatch is a member inside a query's area.
type geoMatch struct {
	member        []byte
	score, meters float64
}

func (syntax geoSyntax) search(c *commands.Context, args [][]byte) error {
	q, err := syntax.parse(c, args)
	if err != nil {
		return err
	}
	matches := q.arrange(q.find())
	if q.stores {
		q.store(c, matches)
	} else {
		q.answer(c, matches)
	}
	return nil
}

func (q *geoQuery) find() (matches []geoMatch) {
	for _, scores := range q.area.Cover() {
		interval := zset.ScoreInterval{Min: zset.ScoreBound{Score: scores.From}, Max: zset.ScoreBound{Score: scores.To, Exclusive: true}}
		for member, score := range q.source.Range(interval.SpanIn(q.source), zset.Ascending) {
			if meters, inside := q.area.Locate(geo.FromScore(score)); inside {
				matches = append(matches, geoMatch{slices.Clone(member), score, meters})
			}
			if q.takesAny && len(matches) == q.count {
				return matches
			}
		}
	}
	return matches
}

// arrange sorts the matches if the query needs that, and applies its count.
func (q *geoQuery) arrange(matches []geoMatch) []geoMatch {
	switch {
	case q.order == farthestFirst:
		slices.SortStableFunc(matches, func(a, b geoMatch) int { return cmp.Compare(b.meters, a.meters) })
	case q.order == nearestFirst, q.count > 0 && !q.takesAny:
		slices.SortStableFunc(matches, func(a, b geoMatch) int { return cmp.Compare(a.meters, b.meters) })
	}
	return matches[:min(commands.LimitOf(q.count), len(matches))]
}

func (q *geoQuery) answer(c *commands.Context, matches []geoMatch) {
	c.Reply.Array(len(matches))
	for _, match := range matches {
		if details := q.details(); details > 0 {
			c.Reply.Array(1 + details)
		}
		c.Reply.Bulk(match.member)
		if q.withDistance {
			replyWithDistance(c, match.meters/q.unitMeters)
		}
		if q.withScore {
			c.Reply.Int64(int64(match.score))
		}
		if q.withPoint {
			replyWithPoint(c, geo.FromScore(match.score))
		}
	}
}

func (q *geoQuery) store(c *commands.Context, matches []geoMatch) {
	result, limits := new(zset.Set), c.Settings.Sorted
	result.Expect(len(matches), limits)
	for _, match := range matches {
		if q.storesDistance {
			match.score = match.meters / q.unitMeters
		}
		result.Put(match.member, match.score, limits)
	}
	event := keyspace.SortedSet.Event("georadiusstore")
	if q.center == amongOptions {
		event.Name = "geosearchstore"
	}
	c.StoreResult(q.target, result, event)
	c.Keyspace.CountChanges(max(result.Len()-1, 0)) // Redis counts each member here.
	c.Reply.Int(result.Len())
}
