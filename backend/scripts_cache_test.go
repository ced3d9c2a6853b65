package backend_test

import (
	"crypto/sha1"
	"fmt"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// bulkyScript takes a little over 1 MB.
func bulkyScript(n int) string { return fmt.Sprint("return ", n, " --", strings.Repeat("v", 1<<20)) }

func TestOnlyScriptsThatWereNeverLoadedAreEvictedAndTheLeastUsedFirst(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	digest := func(source string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(source))) }
	const loaded, loadedLater, used, unused = "return 1", "return 2", "return 3", "return 4"
	c.Do("SCRIPT", "LOAD", loaded)
	for _, source := range []string{loaded, loadedLater, used, unused} {
		c.Do("EVAL", source, "0")
	}
	c.Do("SCRIPT", "LOAD", loadedLater)
	for n := range 20 {
		c.Expect(fmt.Sprintf(":%d\r\n", n), "EVAL", bulkyScript(n), "0")
		c.Expect(":3\r\n", "EVALSHA", digest(used), "0")
	}
	c.Expect("*4\r\n:1\r\n:1\r\n:1\r\n:0\r\n", "SCRIPT", "EXISTS", digest(loaded), digest(loadedLater), digest(used), digest(unused))
	c.ExpectError([]string{"EVALSHA", digest(unused), "0"}, "NOSCRIPT")
	if cached, evicted := storetest.InfoNumber(t, c, "number_of_cached_scripts"), storetest.InfoNumber(t, c, "evicted_scripts"); cached != 18 || evicted != 6 {
		t.Errorf("%d scripts are cached and %d evicted", cached, evicted)
	}
}

func TestLoadedScriptsCountTowardsMaxmemoryAndCannotPassIt(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t, "maxmemory", "20mb"))
	for n := range 19 {
		if err := c.Do("SCRIPT", "LOAD", bulkyScript(n)).Err(); err != nil {
			t.Fatal(err)
		}
	}
	c.ExpectError([]string{"SCRIPT", "LOAD", bulkyScript(19)}, "OOM loaded scripts")
	c.Expect(ok, "SET", "a", strings.Repeat("v", 2<<20))
	c.ExpectError([]string{"SET", "b", "v"}, "OOM")
	if err := c.Do("SCRIPT", "LOAD", "return redis.call('DEL', 'a')").Err(); err != nil {
		t.Errorf("a full store refuses a small script: %v", err)
	}
	c.Expect(ok, "SCRIPT", "FLUSH")
	c.Expect(ok, "SET", "b", "v")
}
