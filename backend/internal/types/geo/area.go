package geo

import (
	"math"
	"slices"
)

// Area is a circle or a box around a point.
type Area struct {
	Center Point
	IsBox  bool
	// HalfWidthMeters and HalfHeightMeters are both the radius of a circle.
	HalfWidthMeters, HalfHeightMeters float64
}

// Locate reports whether a point is in the area, and if so how far from its center.
func (a Area) Locate(p Point) (meters float64, inside bool) {
	if a.IsBox && (p.metersToLatitude(a.Center.Latitude) > a.HalfHeightMeters ||
		p.MetersTo(Point{a.Center.Longitude, p.Latitude}) > a.HalfWidthMeters) {
		return 0, false
	}
	meters = a.Center.MetersTo(p)
	return meters, a.IsBox || meters <= a.HalfWidthMeters
}

// ScoreRange is the scores from From up to but excluding To.
type ScoreRange struct{ From, To float64 }

type direction struct{ east, north int }

// Cover returns up to nine ranges to search: the cell of the center, in a grid
// about as coarse as the area is large, and its neighbours. The grid and the
// order are Redis's, since they decide the order of an unsorted answer.
func (a Area) Cover() (ranges []ScoreRange) {
	extent, middle := a.bounds(), cellAt(a.Center, a.level())
	if middle.level > 1 && !middle.neighboursReach(extent) {
		middle = cellAt(a.Center, middle.level-1)
	}
	own, shift := middle.bounds(), 2*(finestLevel-middle.level)
	for _, d := range [...]direction{{0, 0}, {0, 1}, {0, -1}, {1, 0}, {-1, 0}, {1, 1}, {-1, 1}, {1, -1}, {-1, -1}} {
		isNeedless := d.north > 0 && own.north > extent.north || d.north < 0 && own.south < extent.south ||
			d.east > 0 && own.east > extent.east || d.east < 0 && own.west < extent.west
		code := middle.neighbour(d).code()
		scores := ScoreRange{float64(code << shift), float64((code + 1) << shift)}
		if (middle.level == 1 || !isNeedless) && !slices.Contains(ranges, scores) {
			ranges = append(ranges, scores)
		}
	}
	return ranges
}

func (c cell) neighboursReach(extent bounds) bool {
	northEast, southWest := c.neighbour(direction{1, 1}).bounds(), c.neighbour(direction{-1, -1}).bounds()
	return !(northEast.north < extent.north || northEast.east < extent.east ||
		southWest.south > extent.south || southWest.west > extent.west)
}

// bounds takes the area's width where degrees are shortest, on the side of the pole.
func (a Area) bounds() bounds {
	height := a.HalfHeightMeters / earthRadiusMeters / radiansPerDegree
	width := a.HalfWidthMeters / earthRadiusMeters / math.Cos(radians(math.Abs(a.Center.Latitude)+height)) / radiansPerDegree
	return bounds{a.Center.Longitude - width, a.Center.Longitude + width, a.Center.Latitude - height, a.Center.Latitude + height}
}

func (a Area) level() int {
	const halfEquatorMeters = 20037726.37
	reach := a.HalfWidthMeters
	if a.IsBox {
		reach = math.Hypot(a.HalfWidthMeters, a.HalfHeightMeters)
	}
	if reach == 0 {
		return finestLevel
	}
	level := -1
	for ; reach < halfEquatorMeters; reach *= 2 {
		level++
	}
	for _, latitude := range [...]float64{66, 80} { // Cells narrow towards the poles.
		if math.Abs(a.Center.Latitude) > latitude {
			level--
		}
	}
	return min(max(level, 1), finestLevel)
}
