package glob_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"keyway/internal/redis/glob"
	"keyway/internal/testkit"
)

func TestRandomPatternsSelectTheSameKeysAsInRedis(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t).Addr)
	random := rand.New(rand.NewPCG(1, 2))
	word := func(alphabet string, maxBytes int) string {
		text := make([]byte, random.IntN(maxBytes+1))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(text)
	}
	keys := map[string]bool{}
	for range 300 {
		key := word("aabbc-]^\\\xe9", 4)
		keys[key] = true
		redis.Do("SET", key, "")
	}
	for range 5000 {
		pattern := word("aabc***?[[]]^-\\\xe9", 7)
		if pattern == "*" {
			continue
		}
		want := map[string]bool{}
		for _, key := range redis.Do("KEYS", pattern).Elements {
			want[key.String()] = true
		}
		for key := range keys {
			if got := glob.Match([]byte(pattern), []byte(key), false); got != want[key] {
				t.Fatalf("Match(%q, %q) = %v, unlike in Redis", pattern, key, got)
			}
		}
	}
}

func TestCaseIsIgnoredOnlyOnRequest(t *testing.T) {
	pattern, text := []byte("MAX[L-N]em*"), []byte("maxmemory")
	if !glob.Match(pattern, text, true) || glob.Match(pattern, text, false) {
		t.Errorf("%q should match %q only when case is folded", pattern, text)
	}
}

func TestAPatternThatDefeatsBacktrackingIsAnswered(t *testing.T) {
	pattern := append(bytes.Repeat([]byte("a*"), 5000), 'b')
	if glob.Match(pattern, bytes.Repeat([]byte("a"), 100_000), false) {
		t.Error("matched a text without a b")
	}
}
