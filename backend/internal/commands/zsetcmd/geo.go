package zsetcmd

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/geo"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

func parsePoint(longitude, latitude []byte) (point geo.Point, err error) {
	if point.Longitude, err = parse.Double(longitude); err == nil {
		point.Latitude, err = parse.Double(latitude)
	}
	if err == nil && !point.IsOnMap() {
		pair := fmt.Sprintf("%f,%f", point.Longitude, point.Latitude)
		err = reply.Errorf("ERR invalid longitude,latitude pair %s", strings.NewReplacer("+Inf", "inf", "Inf", "inf").Replace(pair))
	}
	return point, err
}

// parseDistanceUnit returns a unit's length in meters.
func parseDistanceUnit(arg []byte) (float64, error) {
	switch {
	case command.Is(arg, "m"):
		return 1, nil
	case command.Is(arg, "km"):
		return 1000, nil
	case command.Is(arg, "ft"):
		return 0.3048, nil
	case command.Is(arg, "mi"):
		return 1609.34, nil
	}
	return 0, resp.ServerError("ERR unsupported unit provided. please use M, KM, FT, MI")
}

func pointOf(z *zset.Set, member []byte) (point geo.Point, found bool) {
	score, found := z.Score(member)
	return geo.FromScore(score), found
}

func replyWithPoint(c *commands.Context, point geo.Point) {
	const decimals = 17
	c.Reply.Array(2)
	for _, degrees := range [...]float64{point.Longitude, point.Latitude} {
		text := strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(degrees, 'f', decimals, 64), "0"), ".")
		if c.Reply.Protocol == resp.RESP3 {
			c.Reply.Bytes = fmt.Appendf(c.Reply.Bytes, "%c%s\r\n", resp.KindDouble, text)
		} else {
			c.Reply.String(text)
		}
	}
}

func replyWithDistance(c *commands.Context, distance float64) {
	const decimals, scale = 4, 1e4
	c.Reply.String(strconv.FormatFloat(math.RoundToEven(distance*scale)/scale, 'f', decimals, 64))
}

func geoAdd(c *commands.Context, args [][]byte) error {
	var add zAddOptions
	o := parse.Options(args[2:])
	for isFlag := true; isFlag; {
		switch {
		case o.Flag("nx"):
			add.ifMissing = true
		case o.Flag("xx"):
			add.ifPresent = true
		case o.Flag("ch"):
			add.countChanged = true
		default:
			isFlag = false
		}
	}
	if len(o)%3 != 0 || add.ifMissing && add.ifPresent {
		return command.ErrSyntax
	}
	var pairs [][]byte
	for o.More() {
		point, err := parsePoint(o.Next(), o.Next())
		if err != nil {
			return err
		}
		pairs = append(pairs, strconv.AppendInt(nil, int64(point.Score()), 10), o.Next())
	}
	return add.run(c, args[1], pairs)
}

func geoPos(c *commands.Context, z *zset.Set, args [][]byte) {
	c.Reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		if point, found := pointOf(z, member); found {
			replyWithPoint(c, point)
		} else {
			c.Reply.NullArray()
		}
	}
}

func geoHash(c *commands.Context, z *zset.Set, args [][]byte) {
	c.Reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		point, found := pointOf(z, member)
		c.Reply.BulkOrNull([]byte(point.Geohash()), found)
	}
}

func geoDist(c *commands.Context, args [][]byte) (err error) {
	unitMeters := 1.0
	if len(args) > 5 {
		return command.ErrSyntax
	}
	if len(args) == 5 {
		if unitMeters, err = parseDistanceUnit(args[4]); err != nil {
			return err
		}
	}
	z, err := keyspace.Read[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	from, hasFrom := pointOf(z, args[2])
	if to, hasTo := pointOf(z, args[3]); hasFrom && hasTo {
		replyWithDistance(c, from.MetersTo(to)/unitMeters)
	} else {
		c.Reply.Null()
	}
	return nil
}
