package difftest

import (
	"math"
	"slices"
	"strconv"

	"keyway/internal/redis/resp"
)

func geoFamily() family {
	const (
		point   = " $longitude $latitude "
		area    = " (FROMMEMBER $member|FROMLONLAT" + point + ") (BYRADIUS $distance $unit|BYBOX $distance $distance $unit) "
		around  = " $geo" + point + "$distance $unit "
		beside  = " $geo $member $distance $unit "
		details = " [WITHCOORD] [WITHDIST] [WITHHASH] "
		// Redis leaves the order of equally distant members to chance when it picks
		// the nearest few. So these forms keep to a key whose places all differ.
		scattered = "GEOADD $scattered {$anywhere $anywhere $name}; "
		nearby    = " FROMLONLAT $anywhere $anywhere BYRADIUS $distance $unit "
		first     = " [ASC|DESC] [COUNT $count ANY] "
	)
	return family{
		name: "geo",
		words: words{
			"longitude": mostly(degrees(13, 179.9), oneOf("180", "-180", "0", "180.1", "inf", "-inf", "1e20")),
			"latitude":  mostly(degrees(38, 84.9), oneOf("85.05112878", "-85.05112878", "0", "86")),
			"anywhere":  func(s *source) string { return strconv.FormatFloat(s.Float64()*40-20, 'f', 6, 64) },
			"distance":  mostly(oneOf("1", "30", "200", "1500", "5000", "12000", "50000"), oneOf("0", "-1", "0.5", "1e9", "inf")),
			"unit":      mostly(oneOf("km", "km", "KM", "mi", "m", "ft"), oneOf("yd")),
			"scattered": func(s *source) string { return s.prefix + "scattered" },
		},
		audit: []form{{template: "ZRANGE $it 0 -1 WITHSCORES"}},
		forms: []form{
			{template: "GEOADD $geo {" + point + "($member|$name)}", weight: 8},
			{template: "GEOADD $geo [NX] [XX] [CH] {" + point + "$member}", weight: 2},
			{template: "(GEOPOS|GEOHASH) $geo [{$member}]", weight: 2},
			{template: "GEODIST $geo $member $member [$unit]", weight: 2},
			{template: "((GEORADIUS|GEORADIUS_RO)" + around + "|(GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO)" + beside + ")" + details + first, safe: picksAny, weight: 4},
			{template: "(GEORADIUS" + around + "|GEORADIUSBYMEMBER" + beside + ")" + first + "[WITHDIST] STORE $geo", safe: picksAny},
			{template: "GEOSEARCH $geo" + area + details + first, safe: picksAny, weight: 6},
			{template: "GEOSEARCHSTORE $geo $geo" + area + first + "[WITHHASH]", safe: picksAny},
			{template: scattered + "GEOSEARCH $scattered" + nearby + "[ASC|DESC] COUNT $count" + details, intact: true, weight: 2},
			{template: scattered + "(GEOSEARCHSTORE $spare $scattered" + nearby + "STOREDIST|GEORADIUS $scattered 1 2 $distance $unit STOREDIST $spare); " +
				"ZRANGE $spare 0 -1 WITHSCORES; DEL $spare", intact: true, rule: sameButForRounding},
		},
	}
}

// degrees makes a coordinate that is near a town, near the map's edges, or anywhere.
func degrees(town, edge float64) func(*source) string {
	return func(s *source) string {
		scatter := 2*s.Float64() - 1
		choices := []float64{town + scatter, town + scatter/100, math.Copysign(edge, scatter) + scatter/10, scatter * edge}
		return strconv.FormatFloat(choices[s.IntN(len(choices))], 'f', 6, 64)
	}
}

func picksAny(args []string) bool {
	return slices.Contains(args, "ANY") || !slices.Contains(args, "COUNT")
}

// sameButForRounding is for distances in full precision, whose last digits depend
// on the library that computes sines.
func sameButForRounding(want, got resp.Value) bool {
	const tolerance = 1e-13
	if len(want.Elements) > 0 {
		return slices.EqualFunc(want.Elements, got.Elements, sameButForRounding)
	}
	a, errA := strconv.ParseFloat(want.String(), 64)
	b, errB := strconv.ParseFloat(got.String(), 64)
	return exact(want, got) || errA == nil && errB == nil && math.Abs(a-b) <= tolerance*a
}
