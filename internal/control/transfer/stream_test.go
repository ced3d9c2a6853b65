package transfer_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// streamState is XINFO STREAM FULL, line by line, without the given fields and those
// that tell how the server has laid the stream out.
func (s server) streamState(key string, without ...string) (lines []string) {
	without = append(without, "radix-tree-keys", "radix-tree-nodes")
	var walk func(resp.Value)
	walk = func(v resp.Value) {
		for i := 0; i < len(v.Elements); i++ {
			switch element := v.Elements[i]; {
			case slices.Contains(without, element.String()):
				i++
			case len(element.Elements) > 0:
				walk(element)
			default:
				lines = append(lines, string(element.Raw))
			}
		}
	}
	walk(s.Do("XINFO", "STREAM", key, "FULL", "COUNT", "0"))
	return append(lines, s.Do("PEXPIRETIME", key).String())
}

func expectSameLines(t *testing.T, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			near := func(lines []string) []string { return lines[min(max(i-6, 0), len(lines)):min(i+3, len(lines))] }
			t.Fatalf("line %d is among %.40q, and should be among %.40q", i, near(got), near(want))
		}
	}
}

// fillStream makes a stream of about 6 MB. Its groups have the given number of pending
// entries each, some of which are deleted or trimmed.
func (s server) fillStream(t *testing.T, key string, pending int) {
	t.Helper()
	s.Do("CONFIG", "SET", "rdbcompression", "no")
	s.fill(t, 6000, func(i int) string {
		return fmt.Sprintf("XADD %s %d-%d number %d field%d %01000[4]d", key, 1+i/3, i%3, i, i/7%2)
	})
	for _, line := range []string{
		"XGROUP CREATE # idle $", "XGROUP CREATE # one 0", "XGROUP CREATE # two 0", "XGROUP CREATECONSUMER # one lazy",
		"XREADGROUP GROUP one ann COUNT @ STREAMS # >", "XREADGROUP GROUP two cy COUNT @ STREAMS # >",
		"XCLAIM # one bob 0 2-1 9-0 30-2 RETRYCOUNT 7", "XACK # one 5-0", "XDEL # 9-0 20-1 2000-2", "XTRIM # MINID 4", "EXPIRE # 1000",
	} {
		s.run(t, strings.NewReplacer("#", key, "@", strconv.Itoa(pending)).Replace(line))
	}
	if s.Do("XNACK", key, "two", "FAIL", "IDS", "2", "40-0", "12-1").Err() == nil { // It is Redis 8.8.
		s.run(t, "XADD "+key+" IDMP producer message * last one", "XCFGSET "+key+" IDMP-DURATION 5000")
	}
}

func (s server) expectPieces(t *testing.T) {
	t.Helper()
	if s.calls("xadd") < 5000 {
		t.Errorf("the stream came with %d XADD and %d RESTORE", s.calls("xadd"), s.calls("restore"))
	}
}

func TestABigStreamMovesInPiecesWithAllThatItKnows(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]kind{"Redis 7": redis7, "Redis 8": redis8, "Valkey": valkey, "store": store} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, target := kind(t), kind(t)
			source.fillStream(t, "few", 200)
			source.fillStream(t, "many", 5000)
			must(t, start(t, planFor(t, source, byName, target)).Finish(patient(t)))
			target.expectPieces(t)
			expectSameLines(t, target.streamState("few"), source.streamState("few"))
			// Consumers that are given their entries by XCLAIM count as seen.
			expectSameLines(t, target.streamState("many", "seen-time", "active-time"), source.streamState("many", "seen-time", "active-time"))
		})
	}
}

func TestABigStreamThatTurnsDirtyIsNotDumped(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		source.fillStream(t, "stay", 200)
		move := follow(t, planFor(t, source, byName, target))
		source.run(t, "RENAME stay stream")
		testkit.Eventually(t, "the copy, under writes", func() bool {
			source.run(t, "XADD stream * more 1")
			return target.Do("PEXPIRETIME", "stream").Int > 0
		})
		must(t, move.Finish(patient(t)))
		target.expectPieces(t)
		expectSameLines(t, target.streamState("stream"), source.streamState("stream"))
		if source.calls("dump") > 0 {
			t.Error("the source was blocked by DUMP")
		}
	})
}

func TestABigStreamIsLoadedFromAFileIntoAnOlderServer(t *testing.T) {
	t.Parallel()
	source, target := redis8(t), redis7(t)
	source.fillStream(t, "stream", 5000)
	source.run(t, "XACK stream two 40-0 12-1", "SAVE")
	file, err := os.ReadFile(filepath.Join(texts(source.Do("CONFIG", "GET", "dir"))[1], "dump.rdb"))
	must(t, err)
	_, err = transfer.Load(patient(t), planFor(t, source, byName, target), bytes.NewReader(file))
	must(t, err)
	target.expectPieces(t)
	expectMoved(t, source, byName, target)

	_, err = transfer.Load(patient(t), planFor(t, source, byName, target), bytes.NewReader(file[:len(file)/2]))
	expectError(t, err, `key "stream"`, "unexpected EOF")
}
