// Package geo turns places into the scores of a sorted set, and areas into the
// ranges of scores that cover them.
//
// The map is cut in half 26 times each way. A score interleaves the bits of a
// place's row and column, so each cell of every coarser grid is one range of
// scores. Conversions to float64 forbid fused multiply-adds, so that every
// processor rounds alike.
package geo

import "math"

const (
	maxLongitude = 180
	// maxLatitude is where the square Web Mercator map ends.
	maxLatitude = 85.05112878
	finestLevel = 26

	earthRadiusMeters = 6372797.560856
	radiansPerDegree  = math.Pi / 180
)

// Point is a place, in degrees.
type Point struct{ Longitude, Latitude float64 }

// IsOnMap reports whether the point can be stored.
func (p Point) IsOnMap() bool {
	return math.Abs(p.Longitude) <= maxLongitude && math.Abs(p.Latitude) <= maxLatitude
}

// Score returns the score of a point that is on the map.
func (p Point) Score() float64 { return float64(cellAt(p, finestLevel).code()) }

// FromScore returns the middle of the cell that a score stands for. Any score
// gives some point on the map, and the one that Redis gives on x86.
func FromScore(score float64) Point {
	var code uint64
	switch {
	case score < 0:
		code = uint64(int64(max(score, math.MinInt64)))
	case score < 1<<64:
		code = uint64(score)
	}
	b := cell{column: gather(code >> 1), row: gather(code), level: finestLevel}.bounds()
	return Point{min((b.west+b.east)/2, maxLongitude), min((b.south+b.north)/2, maxLatitude)}
}

// Geohash returns the standard geohash, whose grid reaches the poles. The last
// of its 11 characters is padding.
func (p Point) Geohash() string {
	const alphabet, digitBits = "0123456789bcdefghjkmnpqrstuvwxyz", 5
	code := cell{column: stripeOf(p.Longitude, maxLongitude, finestLevel), row: stripeOf(p.Latitude, 90, finestLevel)}.code()
	var text []byte
	for shift := 2*finestLevel - digitBits; shift >= 0; shift -= digitBits {
		text = append(text, alphabet[code>>shift%(1<<digitBits)])
	}
	return string(append(text, alphabet[0]))
}

// MetersTo returns the distance on a sphere, by the haversine formula.
func (p Point) MetersTo(q Point) float64 {
	eastward := math.Sin((radians(q.Longitude) - radians(p.Longitude)) / 2)
	if eastward == 0 {
		return p.metersToLatitude(q.Latitude)
	}
	from, to := radians(p.Latitude), radians(q.Latitude)
	northward := math.Sin((to - from) / 2)
	haversine := float64(northward*northward) + float64(math.Cos(from)*math.Cos(to)*eastward*eastward)
	return 2 * earthRadiusMeters * arcsine(math.Sqrt(min(haversine, 1)))
}

// arcsine keeps the precision that math.Asin loses near 1, at the antipodes.
func arcsine(x float64) float64 { return math.Atan2(x, math.Sqrt((1-x)*(1+x))) }

func (p Point) metersToLatitude(latitude float64) float64 {
	return earthRadiusMeters * math.Abs(radians(latitude)-radians(p.Latitude))
}

func radians(degrees float64) float64 { return float64(degrees * radiansPerDegree) }

// cell is a square of the grid that has 2^level rows and columns. A point on the
// map's northern or eastern edge lies one past the last.
type cell struct {
	column, row uint32
	level       int
}

type bounds struct{ west, east, south, north float64 }

func cellAt(p Point, level int) cell {
	return cell{stripeOf(p.Longitude, maxLongitude, level), stripeOf(p.Latitude, maxLatitude, level), level}
}

// stripeOf returns the row or column of a coordinate between -limit and limit.
func stripeOf(degrees, limit float64, level int) uint32 {
	return uint32(math.Ldexp((degrees+limit)/(2*limit), level))
}

func (c cell) bounds() bounds {
	edge := func(stripe, limit float64) float64 { return float64(math.Ldexp(stripe, -c.level)*(2*limit)) - limit }
	column, row := float64(c.column), float64(c.row)
	return bounds{edge(column, maxLongitude), edge(column+1, maxLongitude), edge(row, maxLatitude), edge(row+1, maxLatitude)}
}

// neighbour wraps round the map's edges.
func (c cell) neighbour(d direction) cell {
	if d.east != 0 {
		c.column = (c.column + uint32(d.east)) % (1 << c.level)
	}
	if d.north != 0 {
		c.row = (c.row + uint32(d.north)) % (1 << c.level)
	}
	return c
}

func (c cell) code() uint64 { return spread(c.column)<<1 | spread(c.row) }

// spread moves bit i to bit 2i.
func spread(stripe uint32) uint64 {
	code := uint64(stripe)
	for shift := 16; shift > 0; shift /= 2 {
		code = (code | code<<shift) & alternating(shift)
	}
	return code
}

// gather undoes spread, and ignores the odd bits.
func gather(code uint64) uint32 {
	for shift := 1; shift <= 16; shift *= 2 {
		code &= alternating(shift)
		code |= code >> shift
	}
	return uint32(code)
}

// alternating returns runs of ones and zeros of the given width, ones lowest.
func alternating(width int) uint64 { return math.MaxUint64 / (1<<width + 1) }
