package zsetcmd

import (
	"cmp"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/geo"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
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

// geoSyntax tells the six search commands apart.
type geoSyntax struct {
	center   centerSyntax
	mayStore bool
}

// centerSyntax says where a command gives the center and size of its area.
type centerSyntax uint8

const (
	leadingPoint centerSyntax = iota
	leadingMember
	amongOptions
)

type geoOrder uint8

const (
	asFound geoOrder = iota
	nearestFirst
	farthestFirst
)

// geoQuery is a search. Its source is empty if the key is missing.
type geoQuery struct {
	geoSyntax
	source     *zset.Set
	area       geo.Area
	unitMeters float64

	order    geoOrder
	count    int // 0 for all
	takesAny bool

	withDistance, withScore, withPoint bool
	stores, storesDistance             bool
	target                             []byte

	// The options that have set the area.
	fromMember, fromPoint, byRadius, byBox bool
}

func (syntax geoSyntax) parse(c *commands.Context, args [][]byte) (q geoQuery, err error) {
	q.geoSyntax = syntax
	o := parse.Options(args[1:])
	if syntax.center == amongOptions && syntax.mayStore {
		q.stores, q.target = true, o.Next()
	}
	if q.source, err = keyspace.Read[zset.Set](c.DB, o.Next()); err != nil {
		return q, err
	}
	err = q.parseLeadingArea(&o)
	for err == nil && o.More() {
		err = q.parseOption(&o)
	}
	if err == nil {
		err = q.check(args[0])
	}
	return q, err
}

func (q *geoQuery) parseLeadingArea(o *parse.Options) (err error) {
	switch {
	case q.center == amongOptions:
		return nil
	case q.center == leadingPoint:
		q.area.Center, err = parsePoint(o.Next(), o.Next())
	case q.source.Empty(): // Redis then looks at neither the member nor the radius.
		*o = (*o)[3:]
		return nil
	default:
		err = q.centerOn(o.Next())
	}
	if err != nil {
		return err
	}
	return q.parseRadius(o.Next(), o.Next())
}

func (q *geoQuery) parseOption(o *parse.Options) (err error) {
	isSearch := q.center == amongOptions
	switch {
	case o.Flag("withdist"):
		q.withDistance = true
	case o.Flag("withhash"):
		q.withScore = true
	case o.Flag("withcoord"):
		q.withPoint = true
	case o.Flag("any"):
		q.takesAny = true
	case o.Flag("asc"):
		q.order = nearestFirst
	case o.Flag("desc"):
		q.order = farthestFirst
	case o.With("count", 1):
		if q.count, err = parse.Index(o.Next()); err == nil && q.count <= 0 {
			err = commands.ErrCountTooLow
		}
	case isSearch:
		err = q.parseSearchOption(o)
	case q.mayStore && o.With("store", 1):
		q.stores, q.storesDistance, q.target = true, false, o.Next()
	case q.mayStore && o.With("storedist", 1):
		q.stores, q.storesDistance, q.target = true, true, o.Next()
	default:
		err = command.ErrSyntax
	}
	return err
}

func (q *geoQuery) parseSearchOption(o *parse.Options) (err error) {
	switch {
	case q.mayStore && o.Flag("storedist"):
		q.storesDistance = true
	case !q.fromPoint && o.With("frommember", 1):
		q.fromMember = true
		err = q.centerOn(o.Next())
	case !q.fromMember && o.With("fromlonlat", 2):
		q.fromPoint = true
		q.area.Center, err = parsePoint(o.Next(), o.Next())
	case !q.byBox && o.With("byradius", 2):
		q.byRadius = true
		err = q.parseRadius(o.Next(), o.Next())
	case !q.byRadius && o.With("bybox", 3):
		q.byBox = true
		err = q.parseBox(o.Next(), o.Next(), o.Next())
	default:
		err = command.ErrSyntax
	}
	return err
}

func (q *geoQuery) centerOn(member []byte) error {
	var found bool
	if q.area.Center, found = pointOf(q.source, member); !found && !q.source.Empty() {
		return resp.ServerError("ERR could not decode requested zset member")
	}
	return nil
}

func (q *geoQuery) parseRadius(radiusArg, unitArg []byte) (err error) {
	radius, ok := number.ParseDouble(radiusArg)
	switch {
	case !ok:
		return resp.ServerError("ERR need numeric radius")
	case radius < 0:
		return resp.ServerError("ERR radius cannot be negative")
	}
	q.unitMeters, err = parseDistanceUnit(unitArg)
	q.area.HalfWidthMeters, q.area.HalfHeightMeters = radius*q.unitMeters, radius*q.unitMeters
	return err
}

func (q *geoQuery) parseBox(widthArg, heightArg, unitArg []byte) (err error) {
	width, isWidth := number.ParseDouble(widthArg)
	height, isHeight := number.ParseDouble(heightArg)
	switch {
	case !isWidth:
		return resp.ServerError("ERR need numeric width")
	case !isHeight:
		return resp.ServerError("ERR need numeric height")
	case width < 0 || height < 0:
		return resp.ServerError("ERR height or width cannot be negative")
	}
	q.unitMeters, err = parseDistanceUnit(unitArg)
	q.area.IsBox, q.area.HalfWidthMeters, q.area.HalfHeightMeters = true, width/2*q.unitMeters, height/2*q.unitMeters
	return err
}

// check judges the options together. name is the command as the client spelled it.
func (q *geoQuery) check(name []byte) error {
	const incompatible = "ERR %s is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
	switch isSearch := q.center == amongOptions; {
	case q.stores && q.details() > 0 && isSearch:
		return reply.Errorf(incompatible, "GEOSEARCHSTORE")
	case q.stores && q.details() > 0:
		return reply.Errorf(incompatible, "STORE option in GEORADIUS")
	case isSearch && !q.fromMember && !q.fromPoint:
		return reply.Errorf("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for %s", name)
	case isSearch && !q.byRadius && !q.byBox:
		return reply.Errorf("ERR exactly one of BYRADIUS and BYBOX can be specified for %s", name)
	case q.takesAny && q.count == 0:
		return resp.ServerError("ERR the ANY argument requires COUNT argument")
	}
	return nil
}

// details counts what is told of each member besides its name.
func (q *geoQuery) details() (count int) {
	for _, isWanted := range [...]bool{q.withDistance, q.withScore, q.withPoint} {
		if isWanted {
			count++
		}
	}
	return count
}
