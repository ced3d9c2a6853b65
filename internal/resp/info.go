package resp

import (
	"fmt"
	"strings"
)

// InfoFields returns the names and values in a reply to INFO.
func InfoFields(text string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	return fields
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
