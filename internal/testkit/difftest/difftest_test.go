package difftest

import (
	"testing"

	"keyway/internal/redis/resp"
)

func TestRulesTellRealDifferencesFromHarmlessOnes(t *testing.T) {
	for _, c := range []struct {
		name      string
		rule      rule
		want, got string
		agrees    bool
	}{
		{"two kinds of null", nil, "$-1\r\n", "*-1\r\n", false},
		{"order by default", nil, "*2\r\n:1\r\n:2\r\n", "*2\r\n:2\r\n:1\r\n", false},
		{"order in a set", unordered, "*2\r\n:1\r\n:2\r\n", "*2\r\n:2\r\n:1\r\n", true},
		{"members of a set", unordered, "*2\r\n:1\r\n:2\r\n", "*2\r\n:1\r\n:1\r\n", false},
		{"integers under a rule for sets", unordered, ":1\r\n", ":2\r\n", false},
		{"a pair turned round", unorderedPairs, "*2\r\n:1\r\n:2\r\n", "*2\r\n:2\r\n:1\r\n", false},
		{"the number of random picks", sameShape, "*1\r\n:1\r\n", "*0\r\n", false},
		{"the text of errors", sameKind, "-ERR a\r\n", "-ERR b\r\n", false},
		{"a count beside deadlines", sameDeadline, ":1\r\n", ":2\r\n", false},
		{"the order of a transaction's results", inTransaction(unordered), "*2\r\n:1\r\n:2\r\n", "*2\r\n:2\r\n:1\r\n", false},
		{"order within one of them", inTransaction(unordered), "*1\r\n*2\r\n:1\r\n:2\r\n", "*1\r\n*2\r\n:2\r\n:1\r\n", true},
		{"no deadline and no key", within(5), ":-1\r\n", ":-2\r\n", false},
	} {
		want, _ := resp.Decode([]byte(c.want))
		got, _ := resp.Decode([]byte(c.got))
		if agrees := (step{rule: c.rule}).agrees([]resp.Value{want}, []resp.Value{got}); agrees != c.agrees {
			t.Errorf("%s: agrees = %v", c.name, agrees)
		}
	}
}
