// Package agreement compares the settings on which a pool's proxies should agree. They may
// differ while a change goes from proxy to proxy, so a difference is reported and not refused.
//
// To compare one more setting, add it to shown or hidden. A proxy whose release lacks it is passed over.
package agreement

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"keyway/conf"
)

// settings give each one's value in force, by its name in the config.
type settings map[string]func(conf.Pool) string

// shown are published in etcd and in the status.
var shown = settings{
	"balance":            func(p conf.Pool) string { return p.Balance.String() },
	"database":           func(p conf.Pool) string { return strconv.Itoa(p.Database) },
	"write_ack":          func(p conf.Pool) string { return p.Ack().Mode.String() },
	"cross_shard_writes": func(p conf.Pool) string { return strconv.FormatBool(p.CrossShardWrites) },
}

// hidden are secret or long, so a proxy learns only whether another's are the same: see [Ask].
var hidden = settings{
	"password":           func(p conf.Pool) string { return p.Password },
	"users":              describeUsers,
	"write_ack_prefixes": func(p conf.Pool) string { return describeSet(p.Ack().Prefixes) },
}

func describeSet(members []string) string {
	return fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(members))))
}

// describeUsers ignores their order, and whether a password is written out, in a file or hashed.
func describeUsers(p conf.Pool) string {
	var users []string
	for _, user := range p.Security.Users {
		rules := user.AllRules()
		for i, rule := range rules {
			if password, isPassword := strings.CutPrefix(rule, ">"); isPassword {
				digest := sha256.Sum256([]byte(password))
				rules[i] = "#" + hex.EncodeToString(digest[:])
			}
		}
		users = append(users, fmt.Sprintf("%q %q", user.Name, rules))
	}
	return describeSet(users)
}

// Difference is a setting in which another proxy differs from this one. A hidden one has no values.
type Difference struct {
	Setting string `json:"setting"`
	Here    string `json:"here,omitempty"`
	There   string `json:"there,omitempty"`
}

// Shown returns the values that anybody may see.
func Shown(pool conf.Pool) map[string]string {
	values := make(map[string]string, len(shown))
	for name, value := range shown {
		values[name] = value(pool)
	}
	return values
}

// CompareShown compares a pool's settings with another proxy's [Shown].
func CompareShown(pool conf.Pool, theirs map[string]string) (found []Difference) {
	for _, name := range slices.Sorted(maps.Keys(shown)) {
		if there, known := theirs[name]; known && there != shown[name](pool) {
			found = append(found, Difference{name, shown[name](pool), there})
		}
	}
	return found
}
