package backend

import (
	"cmp"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/geo"
	"keyway/backend/internal/types/zset"
)

// geoMatch is a member inside a query's area.
type geoMatch struct {
	member        []byte
	score, meters float64
}

func (syntax geoSyntax) search(c *client, args [][]byte) error {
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
	return matches[:min(limitOf(q.count), len(matches))]
}

func (q *geoQuery) answer(c *client, matches []geoMatch) {
	c.reply.Array(len(matches))
	for _, match := range matches {
		if details := q.details(); details > 0 {
			c.reply.Array(1 + details)
		}
		c.reply.Bulk(match.member)
		if q.withDistance {
			c.replyWithDistance(match.meters / q.unitMeters)
		}
		if q.withScore {
			c.reply.Int64(int64(match.score))
		}
		if q.withPoint {
			c.replyWithPoint(geo.FromScore(match.score))
		}
	}
}

func (q *geoQuery) store(c *client, matches []geoMatch) {
	result, limits := new(zset.Set), c.server.settings.Sorted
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
	c.storeResult(q.target, result, event)
	c.server.keyspace.CountChanges(max(result.Len()-1, 0)) // Redis counts each member here.
	c.reply.Int(result.Len())
}
