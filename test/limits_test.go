//go:build linux

package test

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/resp"
	"keyway/internal/testkit"
)

const (
	kb = 1 << 10
	mb = 1 << 20

	// smallMB is the peak of a program that has had nothing large to do, and what
	// one must come back to.
	smallMB = 96
	// hugeMB is the highest cap on any program.
	hugeMB = 3072
)

// limit is a bound that the manual states, tried on a real program under a memory cap.
// Times are logged and not asserted: at these sizes, quadratic work outlasts any patience.
type limit struct {
	name string
	// on starts the server. It is nil for a limit of a program that runs to its end.
	on func(*trial)
	// peakMB is the most that the program may have resident. A limit that
	// needs more than smallMB is tried only by "make limits".
	peakMB int
	// below does a job just below the limit, and above asks for one far past it.
	below, above func(*trial)
}

// trial is one limit's programs, and a bystander that uses the server meanwhile.
type trial struct {
	*keyway
	*testing.T
	peakMB int
	// third is the only shard of the pool named other, which the bystander does not use.
	third     *testkit.Process
	bystander *testkit.Conn
	counted   int64
	// exitedPeakMB is that of the programs that have run to their end in this phase.
	exitedPeakMB int
}

// Output is the test's, and not the process's.
func (t *trial) Output() io.Writer { return t.T.Output() }

func tryLimits(t *testing.T, limits []limit) {
	all := os.Getenv("KEYWAY_LIMITS") == "all"
	if !all {
		t.Parallel() // The heavy ones would not fit in memory together.
	}
	for _, l := range limits {
		t.Run(l.name, func(t *testing.T) {
			if l.peakMB > smallMB && !all {
				t.Skip("make limits tries it")
			}
			tr := &trial{keyway: newKeyway(t), T: t, peakMB: max(l.peakMB, smallMB)}
			if l.on != nil {
				l.on(tr)
			}
			t.Logf("below: %s; above: %s", tr.phase(l.below, all), tr.phase(l.above, all))
		})
	}
}

// phase runs a job, checks what it took, and describes that.
func (t *trial) phase(job func(*trial), awaitsReturn bool) string {
	if job == nil {
		return "-"
	}
	t.exitedPeakMB = 0
	var took, longestWait time.Duration
	ok := t.Run("", func(sub *testing.T) { // Its end closes the job's connections.
		outer := t.T
		t.T, t.t = sub, sub
		defer func() { t.T, t.t = outer, outer }()
		if t.Process != nil {
			defer t.serveBystander(&longestWait)()
		}
		began := time.Now()
		job(t)
		took = time.Since(began)
	})
	peakMB := t.exitedPeakMB
	if t.Process != nil {
		peakMB = max(peakMB, memoryMB(t.Process, "VmHWM"))
	}
	figures := fmt.Sprintf("%v, %d MB, others waited %v", took.Round(time.Millisecond), peakMB, longestWait.Round(time.Millisecond))
	if !ok || peakMB > t.peakMB {
		t.Fatalf("%s; the peak may be %d MB", figures, t.peakMB)
	}
	if t.Process != nil && awaitsReturn {
		began := time.Now()
		t.bystander.Expect("+OK\r\n", "FLUSHALL")
		t.counted = 0
		testkit.Eventually(t, "the memory is given back", func() bool { return memoryMB(t.Process, "VmRSS") <= smallMB })
		figures += fmt.Sprintf(", returned in %v", time.Since(began).Round(time.Second))
		const resetPeak = "5"
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", t.Process.Process.Pid), []byte(resetPeak), 0); err != nil {
			t.Fatal(err)
		}
	}
	return figures
}

// serveBystander counts on both shards, before, during and after a job. It
// shares the job's loop and links, and must see no error and no gap.
func (t *trial) serveBystander(longestWait *time.Duration) (stop func()) {
	test := t.T
	count := func() bool {
		t.counted++
		for _, key := range []string{"{a}count", "{b}count"} {
			began := time.Now()
			reply, err := t.bystander.TryDo("INCR", key)
			if *longestWait = max(*longestWait, time.Since(began)); err != nil || reply.Int != t.counted {
				test.Errorf("the bystander got %.200q (%v), want %d", reply.Raw, err, t.counted)
				return false
			}
		}
		return true
	}
	var stopping atomic.Bool
	var counting sync.WaitGroup
	count()
	counting.Go(func() {
		for pace := time.Tick(5 * time.Millisecond); !stopping.Load() && count(); {
			<-pace
		}
	})
	return func() {
		stopping.Store(true)
		counting.Wait()
		count()
	}
}

// memoryMB reads a line of the process's status. It is 0 once the process has ended.
func memoryMB(p *testkit.Process, field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kilobytes int
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes / kb
}

// startCapped runs a program, and kills it if it has more than capMB resident. RLIMIT_DATA
// stops one that outruns that watch; it is higher, since it counts untouched pages too.
func (t *trial) startCapped(capMB int, path string, args ...string) *testkit.Process {
	cmd := exec.Command("sh", append([]string{"-c", fmt.Sprintf(`ulimit -d %d && exec "$@"`, (2*capMB+512)*kb), "sh", path}, args...)...)
	cmd.Dir = t.dir
	test, p := t.T, testkit.Start(t, cmd)
	var watching sync.WaitGroup
	watching.Go(func() {
		for pace := time.Tick(10 * time.Millisecond); test.Context().Err() == nil && !p.Exited(); <-pace {
			if memoryMB(p, "VmHWM") > capMB {
				test.Errorf("%s took more than %d MB", filepath.Base(path), capMB)
				p.Kill()
			}
		}
	})
	t.Cleanup(watching.Wait)
	return p
}

func (t *trial) serve(path string, args ...string) {
	t.Process = t.startCapped(t.peakMB, path, args...)
	t.AwaitListening(t, t.address)
	t.bystander = t.dial()
}

// onStore has the bystander wait for a script, where it would hear BUSY on a slow machine.
func onStore(flags ...string) func(*trial) {
	return func(t *trial) {
		t.serve(storeProgram, append([]string{"--port", t.port(), "--busy-reply-threshold", "600000"}, flags...)...)
	}
}

// onProxy serves a pool with these settings from two stores. If they name the
// pool "other", that is served from a third.
func onProxy(settings ...string) func(*trial) {
	return func(t *trial) {
		shard := func(name string) (*testkit.Process, string) {
			address := testkit.FreeAddress(t)
			store := t.startCapped(hugeMB, storeProgram, "--port", portOf(address), "--dir", t.TempDir())
			store.AwaitListening(t, address)
			return store, fmt.Sprintf("{name: %s, primary: %q}", name, address)
		}
		_, a := shard("a")
		_, b := shard("b")
		config := fmt.Sprintf("pools:\n- {name: main, listen: %q, timeout: %v, shards: [%s, %s], %s}\n", t.address, testkit.Patience, a, b, strings.Join(settings, ", "))
		if strings.Contains(config, "pool: other") {
			var c string
			t.third, c = shard("c")
			config += fmt.Sprintf("- {name: other, listen: %q, timeout: 3s, shards: [%s]}\n", testkit.FreeAddress(t), c)
		}
		t.serve(program, "--config", t.write("keyway.yaml", config), "--admin", t.adminAddr, "--loops", "1")
		t.AwaitListening(t, t.adminAddr)
	}
}

// finish runs a program to its end, and checks its exit code and output. The peak is
// sampled, since the kernel's account of an ended child includes its parent's memory.
func (t *trial) finish(wantCode int, fragment, path string, args ...string) {
	t.Helper()
	p := t.startCapped(t.peakMB, path, args...)
	testkit.Eventually(t, path+" exits", func() bool {
		t.exitedPeakMB = max(t.exitedPeakMB, memoryMB(p, "VmHWM"))
		return p.Exited()
	})
	if code, output := p.ExitCode(t), p.Output(); code != wantCode || !strings.Contains(output, fragment) {
		t.Fatalf("got exit code %d, want %d and %q in:\n%.500s", code, wantCode, fragment, output)
	}
}

// stream is bytes that are made as they are sent.
type stream = iter.Seq[string]

func once(text string) stream { return slices.Values([]string{text}) }

func repeat(count int, text string) stream {
	return func(yield func(string) bool) {
		perBlock := min(count, 1+256*kb/len(text))
		block := strings.Repeat(text, perBlock)
		for left := count; left > 0; left -= perBlock {
			if !yield(block[:min(left, perBlock)*len(text)]) {
				return
			}
		}
	}
}

func generate(count int, text func(int) string) stream {
	return func(yield func(string) bool) {
		var block strings.Builder
		for i := range count {
			if block.WriteString(text(i)); block.Len() >= 256*kb || i == count-1 {
				if !yield(block.String()) {
					return
				}
				block.Reset()
			}
		}
	}
}

func chain(parts ...stream) stream {
	return func(yield func(string) bool) {
		for _, part := range parts {
			for text := range part {
				if !yield(text) {
					return
				}
			}
		}
	}
}

func argument(text string) string { return string(resp.AppendBulkString(nil, text)) }

func encoded(words ...string) string { return string(resp.AppendCommand(nil, words...)) }

// opening is the start of a command, which more arguments follow.
func opening(more int, words ...string) stream {
	_, arguments := resp.Header([]byte(encoded(words...)))
	return once(fmt.Sprintf("*%d\r\n%s", len(words)+more, arguments))
}

// withValue is a command whose last argument has a size.
func withValue(size int, words ...string) stream {
	return chain(opening(1, words...), sizedBulk(size))
}

func sizedBulk(size int) stream {
	return chain(once(fmt.Sprintf("$%d\r\n", size)), repeat(size, "v"), once("\r\n"))
}

// withRepeats is a command that ends with one argument many times.
func withRepeats(count int, last string, words ...string) stream {
	return chain(opening(count, words...), repeat(count, argument(last)))
}

// withNames is a command that ends with many different names.
func withNames(count int, prefix string, words ...string) stream {
	return chain(opening(count, words...), generate(count, func(i int) string { return argument(prefix + strconv.Itoa(i)) }))
}

// pour writes until the end, or until the server closes the connection.
func pour(c *testkit.Conn, requests stream) (disconnected bool) {
	for text := range requests {
		_ = c.SetWriteDeadline(time.Now().Add(testkit.Patience)) // Write reports a closed connection.
		if _, err := c.Write([]byte(text)); err != nil {
			return !errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
	return false
}

// send pours requests on a new connection, while the caller reads from it.
func (t *trial) send(requests ...stream) *testkit.Conn { return t.sendTo(t.address, requests...) }

func (t *trial) sendTo(address string, requests ...stream) *testkit.Conn {
	c := testkit.Dial(t, address)
	var pouring sync.WaitGroup
	pouring.Go(func() { pour(c, chain(requests...)) })
	t.Cleanup(func() {
		c.Close()
		pouring.Wait()
	})
	return c
}

// expect checks that the next replies each hold a fragment near their start.
func (t *trial) expect(c *testkit.Conn, count int, fragment string) {
	t.Helper()
	for i := range count {
		if reply := c.Receive().Raw; !strings.Contains(string(reply[:min(len(reply), 300)]), fragment) {
			t.Fatalf("reply %d is %.300q, want %q in it", i, reply, fragment)
		}
	}
}

// answers is a job whose replies hold these fragments, one each.
func answers(requests stream, fragments ...string) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		for _, fragment := range fragments {
			t.expect(c, 1, fragment)
		}
	}
}

// yields is a job whose replies are these very bytes. It holds none of them for long.
func yields(requests stream, replies ...stream) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		var got []byte
		for want := range chain(replies...) {
			got = slices.Grow(got[:0], len(want))[:len(want)]
			_ = c.SetReadDeadline(time.Now().Add(testkit.Patience)) // Read reports a closed connection.
			if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
				t.Fatalf("got %.100q (%v), want %.100q", got, err, want)
			}
		}
	}
}

// closes is a job that gets one error, and then the end of its connection.
func closes(requests stream, fragment string) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		t.expect(c, 1, fragment)
		c.ExpectClosed()
	}
}

// dropped is a job whose client never reads, and is disconnected for a reason that is logged.
func dropped(requests stream, reason string) func(*trial) {
	return func(t *trial) {
		t.send(requests)
		t.awaitLog(reason)
	}
}

func (t *trial) awaitLog(fragment string) {
	t.Helper()
	testkit.Eventually(t, "the log says "+fragment, func() bool {
		if t.Exited() {
			t.Fatal("the program has ended")
		}
		return strings.Contains(t.Process.Output(), fragment)
	})
}

// after is a job that needs some data first.
func after(setup stream, replies int, job func(*trial)) func(*trial) {
	return func(t *trial) {
		c := t.send(setup)
		for range replies {
			if err := c.Receive().Err(); err != nil {
				t.Fatal(err)
			}
		}
		job(t)
	}
}

func inTurn(jobs ...func(*trial)) func(*trial) {
	return func(t *trial) {
		for _, job := range jobs {
			job(t)
		}
	}
}

func oneCommand(words ...string) stream { return once(encoded(words...)) }
