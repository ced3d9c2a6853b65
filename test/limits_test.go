//go:build linux

package test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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
	// announcement is a shell command that tells the server of that cap, or empty.
	announcement string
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
	if t.announcement != "" {
		path, args = "sh", append([]string{"-c", t.announcement + ` && exec "$@"`, "sh", path}, args...)
	}
	t.Process = t.startCapped(t.peakMB, path, args...)
	t.AwaitListening(t, t.address)
	t.bystander = t.dial()
}

// onStore has the bystander wait for a script, where it would hear BUSY on a slow machine.
func onStore(flags ...string) func(*trial) {
	return func(t *trial) {
		t.serve(storeProgram, append([]string{"--port", t.port(), "--save", "", "--busy-reply-threshold", "600000"}, flags...)...)
	}
}

// onProxy serves a pool with these settings from two stores. If they name the
// pool "other", that is served from a third.
func onProxy(settings ...string) func(*trial) {
	return func(t *trial) {
		shard := func(name string) (*testkit.Process, string) {
			address := testkit.FreeAddress(t)
			store := t.startCapped(hugeMB, storeProgram, "--port", portOf(address), "--dir", t.TempDir(), "--save", "")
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
