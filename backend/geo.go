package backend

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/geo"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

func geoCommands() family {
	return family{
		"geoadd":               geoAdd,
		"geopos":               reading(geoPos),
		"geohash":              reading(geoHash),
		"geodist":              geoDist,
		"georadius":            geoSyntax{center: leadingPoint, mayStore: true}.search,
		"georadius_ro":         geoSyntax{center: leadingPoint}.search,
		"georadiusbymember":    geoSyntax{center: leadingMember, mayStore: true}.search,
		"georadiusbymember_ro": geoSyntax{center: leadingMember}.search,
		"geosearch":            geoSyntax{center: amongOptions}.search,
		"geosearchstore":       geoSyntax{center: amongOptions, mayStore: true}.search,
	}
}

func parsePoint(longitude, latitude []byte) (point geo.Point, err error) {
	if point.Longitude, err = parseDouble(longitude); err == nil {
		point.Latitude, err = parseDouble(latitude)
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
	case is(arg, "m"):
		return 1, nil
	case is(arg, "km"):
		return 1000, nil
	case is(arg, "ft"):
		return 0.3048, nil
	case is(arg, "mi"):
		return 1609.34, nil
	}
	return 0, resp.ServerError("ERR unsupported unit provided. please use M, KM, FT, MI")
}

func placeOf(z *zset.Set, member []byte) (point geo.Point, found bool) {
	score, found := z.Score(member)
	return geo.FromScore(score), found
}

func (c *client) replyWithPoint(point geo.Point) {
	const decimals = 17
	c.reply.Array(2)
	for _, degrees := range [...]float64{point.Longitude, point.Latitude} {
		text := strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(degrees, 'f', decimals, 64), "0"), ".")
		if c.reply.Protocol == resp.RESP3 {
			c.reply.Bytes = fmt.Appendf(c.reply.Bytes, "%c%s\r\n", resp.KindDouble, text)
		} else {
			c.reply.String(text)
		}
	}
}

func (c *client) replyWithDistance(distance float64) {
	const decimals, scale = 4, 1e4
	c.reply.String(strconv.FormatFloat(math.RoundToEven(distance*scale)/scale, 'f', decimals, 64))
}

func geoAdd(c *client, args [][]byte) error {
	var add zAddOptions
	o := options{args[2:]}
	for isFlag := true; isFlag; {
		switch {
		case o.flag("nx"):
			add.ifMissing = true
		case o.flag("xx"):
			add.ifPresent = true
		case o.flag("ch"):
			add.countChanged = true
		default:
			isFlag = false
		}
	}
	if len(o.rest)%3 != 0 || add.ifMissing && add.ifPresent {
		return errSyntax
	}
	var pairs [][]byte
	for o.more() {
		point, err := parsePoint(o.next(), o.next())
		if err != nil {
			return err
		}
		pairs = append(pairs, strconv.AppendInt(nil, int64(point.Score()), 10), o.next())
	}
	return add.run(c, args[1], pairs)
}

func geoPos(c *client, z *zset.Set, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		if point, found := placeOf(z, member); found {
			c.replyWithPoint(point)
		} else {
			c.reply.NullArray()
		}
	}
}

func geoHash(c *client, z *zset.Set, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		point, found := placeOf(z, member)
		c.reply.BulkOrNull([]byte(point.Geohash()), found)
	}
}

func geoDist(c *client, args [][]byte) (err error) {
	unitMeters := 1.0
	if len(args) > 5 {
		return errSyntax
	}
	if len(args) == 5 {
		if unitMeters, err = parseDistanceUnit(args[4]); err != nil {
			return err
		}
	}
	z, err := keyspace.Read[zset.Set](c.db, args[1])
	if err != nil {
		return err
	}
	from, hasFrom := placeOf(z, args[2])
	if to, hasTo := placeOf(z, args[3]); hasFrom && hasTo {
		c.replyWithDistance(from.MetersTo(to) / unitMeters)
	} else {
		c.reply.Null()
	}
	return nil
}
