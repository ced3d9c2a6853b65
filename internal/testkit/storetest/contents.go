package storetest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// Dataset is all that a server holds, spelled alike by every server.
type Dataset map[string]string

// ContentsOf reads every key and library of a server.
func ContentsOf(t testing.TB, address string) Dataset {
	t.Helper()
	c, found := DialLoaded(t, address), Dataset{}
	defer c.Close()
	hasFieldExpiry := !c.Do("COMMAND", "INFO", "HPEXPIRETIME").Elements[0].Null
	for _, match := range regexp.MustCompile(`db(\d+):`).FindAllStringSubmatch(c.Do("INFO", "keyspace").String(), -1) {
		c.Expect(ok, "SELECT", match[1])
		for _, key := range Texts(c.Do("KEYS", "*")) {
			found[match[1]+"/"+key] = fmt.Sprint(c.Do("PEXPIRETIME", key).Int, " ", valueOf(c, key, hasFieldExpiry))
		}
	}
	for _, library := range c.Do("FUNCTION", "LIST", "WITHCODE").Elements {
		found["library "+fieldsOf(library, "library_name")] = fieldsOf(library, "library_code")
	}
	return found
}

// Texts returns the elements of an array.
func Texts(array resp.Value) (all []string) {
	for _, element := range array.Elements {
		all = append(all, element.String())
	}
	return all
}

func fieldsOf(value resp.Value, names ...string) (text string) {
	for _, name := range names {
		field, _ := value.Field(name)
		text += name + "=" + string(field.Raw)
	}
	return text
}

func valueOf(c *testkit.Conn, key string, hasFieldExpiry bool) string {
	switch valueType := c.Do("TYPE", key).String(); valueType {
	case "string":
		text := c.Do("GET", key).String()
		if strings.HasPrefix(text, "HYLL") && len(text) >= 16 {
			return text[:8] + text[16:] // Between lies a cached count, which reads fill in.
		}
		return text
	case "list":
		return string(c.Do("LRANGE", key, "0", "-1").Raw)
	case "set":
		return fmt.Sprintf("set %q", slices.Sorted(slices.Values(Texts(c.Do("SMEMBERS", key)))))
	case "zset":
		return strings.ReplaceAll(string(c.Do("ZRANGE", key, "0", "-1", "WITHSCORES").Raw), "$2\r\n-0\r\n", "$1\r\n0\r\n")
	case "hash":
		return hashOf(c, key, hasFieldExpiry)
	case "stream":
		return streamOf(c, key)
	default:
		return valueType + c.Do("DUMP", key).String()
	}
}

func hashOf(c *testkit.Conn, key string, hasFieldExpiry bool) string {
	var fields, pairs []string
	for pair := range slices.Chunk(Texts(c.Do("HGETALL", key)), 2) {
		fields, pairs = append(fields, pair[0]), append(pairs, pair[0]+"="+pair[1])
	}
	if hasFieldExpiry {
		for index, deadline := range c.Do(append([]string{"HPEXPIRETIME", key, "FIELDS", strconv.Itoa(len(fields))}, fields...)...).Elements {
			if deadline.Int > 0 {
				pairs[index] += fmt.Sprint(" until ", min(deadline.Int, 1<<46-1)) // Only Valkey has later ones.
			}
		}
	}
	slices.Sort(pairs)
	return fmt.Sprintf("hash %q", pairs)
}

// streamOf leaves out what Redis itself does not replicate: when consumers were seen,
// and how often and when entries were delivered again.
func streamOf(c *testkit.Conn, key string) string {
	full := c.Do("XINFO", "STREAM", key, "FULL", "COUNT", "0")
	text := fieldsOf(full, "entries", "last-generated-id", "max-deleted-entry-id", "entries-added")
	groups, _ := full.Field("groups")
	for _, group := range groups.Elements {
		text += fieldsOf(group, "name", "last-delivered-id")
		pending, _ := group.Field("pending")
		for _, delivery := range pending.Elements {
			text += fmt.Sprintf("%q", Texts(delivery)[:2])
		}
	}
	return text
}

// ExpectContents fails unless a server holds exactly what is wanted.
func ExpectContents(t testing.TB, address string, want Dataset) {
	t.Helper()
	got := ContentsOf(t, address)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, found := got[key]; !found || value != want[key] {
			same := 0
			for same < min(len(value), len(want[key])) && value[same] == want[key][same] {
				same++
			}
			from := max(same-60, 0)
			t.Fatalf("%q (found: %v), from byte %d:\n got %.200q\nwant %.200q", key, found, from, value[from:], want[key][from:])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d keys and libraries, want %d: %.20q", len(got), len(want), slices.Sorted(maps.Keys(got)))
	}
}
