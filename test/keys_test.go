package test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func setKeys(c *testkit.Conn, count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint("user:", i))
		c.Expect(ok, "SET", keys[i], keys[i])
	}
	return keys
}

// taggedKeys holds the characters of every tag in use, and bytes above 127.
func taggedKeys(prefix string) (keys []string) {
	for i := range 200 {
		keys = append(keys, fmt.Sprintf([]string{"%s:%d", "%s{%d}é", "%s[%d]{x}", "%sé%dü"}[i%4], prefix, i*7919))
	}
	return keys
}

func writeKeys(c *testkit.Conn, keys []string) {
	for _, key := range keys {
		c.Expect(ok, "SET", key, "v")
	}
}

func expectKeys(t *testing.T, c *testkit.Conn, keys []string) {
	t.Helper()
	if reply := c.Do(append([]string{"MGET"}, keys...)...); strings.Count(string(reply.Raw), "$1\r\nv\r\n") != len(keys) {
		t.Errorf("keys such as %q are missing: %.200q", keys[0], reply.Raw)
	}
}

// fill writes keys whose value is their name, and some padding.
func fill(c *testkit.Conn, count int) (keys []string) {
	command := []string{"MSET"}
	for i := range count {
		keys = append(keys, fmt.Sprint("user:", i))
		command = append(command, keys[i], padded(keys[i]))
	}
	c.Expect(ok, command...)
	return keys
}

func padded(key string) string { return fmt.Sprintf("%-100s", key) }

func expectFilled(c *testkit.Conn, keys []string) {
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = padded(key)
	}
	c.Expect(string(resp.AppendCommand(nil, values...)), append([]string{"MGET"}, keys...)...)
}

// expectOnly checks that the shards hold the keys that fill wrote, and no other.
func (k *keyway) expectOnly(keys []string) {
	k.t.Helper()
	c := k.dial()
	defer c.Close()
	expectFilled(c, keys)
	c.Expect(fmt.Sprintf(":%d\r\n", len(keys)), "DBSIZE")
}
