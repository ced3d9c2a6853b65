package resp

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Info holds the names and values in a reply to INFO.
type Info map[string]string

// InfoFields parses a reply to INFO.
func InfoFields(text string) Info {
	fields := Info{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	return fields
}

// Number returns 0 for a missing field.
func (i Info) Number(name string) int64 {
	number, _ := strconv.ParseInt(i[name], 10, 64)
	return number
}

// Databases lists those of the wanted databases that hold keys, in order. Nil wants all.
func (i Info) Databases(wanted []int) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(InfoDatabases(i))), func(number int) bool { return wanted != nil && !slices.Contains(wanted, number) })
}

// Count reads one figure from a line such as "db0:keys=4,expires=1".
func (i Info) Count(database int, figure string) (count int64) {
	for pair := range strings.SplitSeq(i["db"+strconv.Itoa(database)], ",") {
		if digits, found := strings.CutPrefix(pair, figure+"="); found {
			count, _ = strconv.ParseInt(digits, 10, 64)
		}
	}
	return count
}

// Keys counts those of the wanted databases.
func (i Info) Keys(wanted []int) (keys int64) {
	for _, database := range i.Databases(wanted) {
		keys += i.Count(database, "keys")
	}
	return keys
}

// Database is a line of INFO such as "db0:keys=4,expires=1,avg_ttl=500".
type Database struct{ Keys, Expires, AverageTTLMillis int64 }

// InfoDatabases returns the databases that hold keys, by number.
func InfoDatabases(fields map[string]string) map[int]Database {
	databases := map[int]Database{}
	for name, figures := range fields {
		var number int
		var d Database
		// A figure that a server leaves out stays 0.
		_, _ = fmt.Sscanf(name+":"+figures, "db%d:keys=%d,expires=%d,avg_ttl=%d", &number, &d.Keys, &d.Expires, &d.AverageTTLMillis)
		if d.Keys > 0 {
			databases[number] = d
		}
	}
	return databases
}
