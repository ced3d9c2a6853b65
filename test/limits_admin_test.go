//go:build linux

package test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
)

func TestTheAdminAPIsLimits(t *testing.T) {
	rule := func(name, prefix string) stream {
		return once(fmt.Sprintf(`{"rule": {"name": %q, "prefix": %q, "requests_per_second": 1, "action": "reject"}}`, name, prefix))
	}
	pin := func(key string) stream { return once(fmt.Sprintf(`{"key": %q}`, key)) }
	many := func(count int, path string, body func(name string) stream) func(*trial) {
		return func(t *trial) {
			for i := range count {
				posts(path, body(fmt.Sprint("n", i)), http.StatusOK, "")(t)
			}
		}
	}
	tryLimits(t, []limit{
		{"a request's body", onProxy(), 0,
			posts("reload", chain(repeat(4*mb-2, " "), once("{}")), http.StatusOK, ""),
			posts("reload", chain(repeat(4096*mb, " "), once("{}")), http.StatusBadRequest, "at most 4 MB")},
		{"nesting in JSON", onProxy(), 0, nil, posts("reload", repeat(mb, "["), http.StatusBadRequest, "max depth")},
		{"a request's header", onProxy(), 0,
			answersHTTP(chain(once("GET /api/v1/locate?key="), repeat(1000*kb, "k"), once(" HTTP/1.0\r\nHost: localhost\r\n\r\n")), http.StatusOK, "shard"),
			answersHTTP(chain(once("GET /api/v1/locate?key="), repeat(4096*mb, "k")), http.StatusRequestHeaderFieldsTooLarge, "Too Large")},
		{"a backup's hold", onProxy(), 0,
			func(t *trial) {
				t.finish(0, "", program, "backup", "short", "--hold-limit", "5s", "--admin", t.adminAddr)
			},
			func(t *trial) {
				t.finish(1, "at most 5s", program, "backup", "long", "--hold-limit", "1h", "--admin", t.adminAddr)
			}},
		{"clients that are listed", onProxy(), 0, nil, func(t *trial) {
			for range 400 {
				t.dial().Do("PING")
			}
			if _, list := t.get("/api/v1/clients"); strings.Count(list, "127.0.0.1:") != 100 {
				t.Fatalf("%d are listed in %.300s", strings.Count(list, "127.0.0.1:"), list)
			}
		}},
		{"rate limits set at run time", onProxy(), smallMB + 1,
			many(64, "limits/set", func(name string) stream { return rule(name, name) }),
			posts("limits/set", rule("more", "more"), http.StatusConflict, "64")},
		{"pinned keys", onProxy(), smallMB + 1,
			many(256, "hotkeys/pin", func(name string) stream { return pin(name + strings.Repeat("k", 1000)) }),
			inTurn(posts("hotkeys/pin", pin("more"), http.StatusConflict, "256 keys are pinned"),
				posts("hotkeys/pin", pin(strings.Repeat("k", 3*mb)), http.StatusConflict, "up to 1024 bytes"))},
	})
}

func posts(path string, body stream, wantStatus int, fragment string) func(*trial) {
	size := 0
	for text := range body {
		size += len(text)
	}
	return answersHTTP(chain(once(fmt.Sprintf("POST /api/v1/%s HTTP/1.0\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", path, size)), body), wantStatus, fragment)
}

// answersHTTP reads the answer while it still sends, which net/http's client may fail to.
func answersHTTP(request stream, wantStatus int, fragment string) func(*trial) {
	return func(t *trial) {
		t.Helper()
		c := t.sendTo(t.adminAddr, request)
		_ = c.SetReadDeadline(time.Now().Add(testkit.Patience)) // Read reports a closed connection.
		answer, err := io.ReadAll(c)
		if fields := strings.Fields(string(answer)); slices.Index(fields, fmt.Sprint(wantStatus)) != 1 || !strings.Contains(string(answer), fragment) {
			t.Fatalf("got %.400q (%v), want status %d and %q", answer, err, wantStatus, fragment)
		}
	}
}
