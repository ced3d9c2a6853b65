// Package difftest sends the same random commands to a real Redis and to a
// server that claims to be like it, and compares the replies byte for byte.
//
// Each family of commands has a file of forms: templates (see [source.expand])
// with the rule by which replies are compared. Some commands are damaged before
// they are sent, to cover bad input. An ECHO follows each step, so a missing or
// doubled reply shows at once, and the keys are read back now and then.
//
// A run is determined by its seed. KEYWAY_DIFFTEST_SCALE=100 makes runs a hundred
// times as long, and KEYWAY_DIFFTEST_SEED=7 adds 7 to every seed. Under -short a
// long run is cut to a tenth.
package difftest

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// Options describes a run.
type Options struct {
	// Reference and Subject are the addresses of two servers whose data the run
	// may destroy.
	Reference, Subject string
	// Protocol defaults to RESP2.
	Protocol resp.Protocol
	Seed     uint64
	// Steps is the length of the run. A step is one command, or a few.
	Steps int
	// Pipeline is how many steps are sent before their replies are read.
	Pipeline int
	// Families chooses among [Families], which are the default, or among [Redis8Families].
	Families []string
	// KeyPrefix goes in front of every key, even in a damaged command. "{tag}" puts
	// all keys on one shard.
	KeyPrefix string
	// Omit leaves out any step with a command for which it is true. name is as in
	// package command ("object|encoding"), or empty for an unknown command.
	Omit func(name string, args []string) bool
	// Setup is sent to both servers first. Its replies are not compared.
	Setup [][]string
	// CountsChanges also compares what each step adds to rdb_changes_since_last_save.
	// Neither server may have save rules.
	CountsChanges bool
	// SeveralKeys makes about half of the steps transactions, or commands of several keys. It needs the string family.
	SeveralKeys bool
	// Newer adds commands that Redis 7.2 lacks. Both servers must have them.
	Newer bool
	// Compare is called after each pipeline, and describes any other difference between the servers.
	Compare func() (difference string)
}

// Families lists the names of the families.
func Families() []string { return namesOf(families()) }

func namesOf(families []family) (names []string) {
	for _, f := range families {
		names = append(names, f.name)
	}
	return names
}

const (
	stepsPerAudit = 40
	// stepsInReport is how much history a failure shows.
	stepsInReport = 12
	longRunSteps  = 1000
)

// Run fails the test at the first difference. It returns the names of the
// commands that succeeded at least once.
func Run(t testing.TB, options Options) (covered map[string]bool) {
	t.Helper()
	options.Seed += uint64(numberFromEnvironment(t, "KEYWAY_DIFFTEST_SEED", 0))
	options.Steps *= numberFromEnvironment(t, "KEYWAY_DIFFTEST_SCALE", 1)
	if testing.Short() && options.Steps > longRunSteps {
		options.Steps /= 10
	}
	r := &run{t: t, options: options, covered: map[string]bool{}, changes: map[*testkit.Conn]int{}, source: newSource(t, options)}
	r.reference, r.subject = r.connect(options.Reference), r.connect(options.Subject)
	defer r.reference.Close()
	defer r.subject.Close()

	for count := 1; count <= options.Steps; count++ {
		r.add(r.source.step())
		if count%stepsPerAudit == 0 || count == options.Steps {
			for _, audit := range r.source.audit() {
				r.add(audit)
			}
		}
	}
	r.exchange()
	return r.covered
}

func numberFromEnvironment(t testing.TB, name string, fallback int) int {
	number, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return number
}

type run struct {
	t                  testing.TB
	options            Options
	source             *source
	reference, subject *testkit.Conn
	batch, history     []step
	finished           int
	covered            map[string]bool
	changes            map[*testkit.Conn]int // as last seen
}

func (r *run) connect(address string) *testkit.Conn {
	c := testkit.Dial(r.t, address)
	if r.options.Protocol == resp.RESP3 {
		c.Do("HELLO", "3")
	}
	if !r.omits([]string{"FLUSHALL"}) {
		c.Do("FLUSHALL")
	}
	for _, key := range r.source.keys {
		c.Do("DEL", key)
	}
	for _, args := range r.options.Setup {
		if err := c.Do(args...).Err(); err != nil {
			r.t.Fatalf("%q on %s: %v", args, address, err)
		}
	}
	if r.options.CountsChanges {
		c.Send("INFO", "persistence")
		r.receiveChanges(c)
	}
	return c
}

// receiveChanges reads a reply to INFO, and returns the changes made since the last.
func (r *run) receiveChanges(c *testkit.Conn) int {
	before := r.changes[c]
	total, err := strconv.Atoi(resp.InfoFields(c.Receive().String())["rdb_changes_since_last_save"])
	if err != nil {
		r.fail(err.Error())
	}
	r.changes[c] = total
	return total - before
}

func (r *run) omits(args []string) bool {
	return r.options.Omit != nil && r.options.Omit(nameOf(args), args)
}

func (r *run) add(s step) {
	if !slices.ContainsFunc(s.commands, r.omits) {
		r.batch = append(r.batch, s)
	}
	if len(r.batch) >= r.options.Pipeline {
		r.exchange()
	}
}

func marker(step int) string { return "end of step " + strconv.Itoa(step) }

// exchange sends the batch to both servers and compares what comes back.
func (r *run) exchange() {
	var requests []byte
	for i, s := range r.batch {
		for _, args := range s.commands {
			requests = resp.AppendCommand(requests, args...)
		}
		requests = resp.AppendCommand(requests, "ECHO", marker(r.finished+i))
		if r.options.CountsChanges {
			requests = resp.AppendCommand(requests, "INFO", "persistence")
		}
	}
	r.reference.SendRaw(string(requests))
	r.subject.SendRaw(string(requests))
	for _, s := range r.batch {
		r.history = append(r.history[max(len(r.history)-stepsInReport, 0):], s)
		want, got := r.receive(r.reference), r.receive(r.subject)
		if !s.agrees(want, got) {
			r.fail(fmt.Sprintf("reference: %s\nsubject:   %s", spell(want), spell(got)))
		}
		if r.options.CountsChanges {
			if want, got := r.receiveChanges(r.reference), r.receiveChanges(r.subject); got != want {
				r.fail(fmt.Sprintf("the reference counts %d changes, and the subject %d", want, got))
			}
		}
		for i, reply := range want {
			if i < len(s.commands) && reply.Err() == nil {
				r.covered[nameOf(s.commands[i])] = true
			}
		}
		r.finished++
	}
	if r.batch = r.batch[:0]; r.options.Compare != nil {
		if difference := r.options.Compare(); difference != "" {
			r.fail(difference)
		}
	}
}

// receive returns everything up to the current step's marker.
func (r *run) receive(c *testkit.Conn) (replies []resp.Value) {
	if err := c.SetDeadline(time.Now().Add(testkit.Patience)); err != nil {
		r.t.Fatal(err)
	}
	for {
		reply, err := c.Client.Receive()
		if err != nil {
			r.fail(fmt.Sprintf("%v after %s", err, spell(replies)))
		}
		if reply.Kind == resp.KindBulk && reply.String() == marker(r.finished) {
			return replies
		}
		replies = append(replies, reply)
	}
}

func (r *run) fail(difference string) {
	var history strings.Builder
	for _, s := range r.history {
		fmt.Fprintf(&history, "  %.80q\n", s.commands)
	}
	r.t.Fatalf("seed %d differs at step %d, the last of:\n%s%s", r.options.Seed, r.finished, &history, difference)
}

func spell(replies []resp.Value) string {
	var raw []byte
	for _, reply := range replies {
		raw = append(raw, reply.Raw...)
	}
	return fmt.Sprintf("%.2000q", raw)
}

func resolve(args []string) (spec *command.Spec, request [][]byte, err error) {
	for _, arg := range args {
		request = append(request, []byte(arg))
	}
	spec, err = command.Resolve(request)
	return spec, request, err
}

func nameOf(args []string) string {
	if spec, _, _ := resolve(args); spec != nil {
		return spec.Name
	}
	return ""
}
