package roles

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/rescue"
	"keyway/internal/control/state"
	"keyway/internal/redis/psync"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

// A server that has diverged from its primary is not pointed at it until its own writes are in a file.
//
//	diverged --isolate--> saving --saved--> follows the primary
//	    ^                   |
//	    +--after a delay-- failed, and a replica of nobody
//
// Only a primary hands out its writes, so it is one while they are saved, with writes paused. Safety
// does not rest on that pause: the file is known to reach a certain offset, and a server that is
// found beyond it has diverged again. A proxy that takes over knows of no file, and saves another.

const (
	// pauseLease is how long a pause lasts unless it is renewed, so that it ends if this proxy does.
	pauseLease = 10 * time.Second
	// The delay after a failed attempt doubles from the first to the last.
	firstRescueDelay, lastRescueDelay = time.Second, 5 * time.Minute
)

var errDiverged = errors.New("it has just taken writes, which must be saved first")

// rescues are what this proxy has done about diverged servers, by address.
type rescues struct {
	saving sync.WaitGroup

	mutex     sync.Mutex
	byAddress map[string]rescueState
}

type rescueState struct {
	running bool
	saved   failover.Position
	// problem is that of the last attempt, and the next is due at retryAt.
	problem string
	delay   time.Duration
	retryAt time.Time
}

func (r *rescues) of(address string) rescueState {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.byAddress[address]
}

func (r *rescues) set(address string, next rescueState) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.byAddress == nil {
		r.byAddress = map[string]rescueState{}
	}
	r.byAddress[address] = next
}

// rescueDiverged takes the next step for each of a sound shard's diverged servers.
func (m *monitor) rescueDiverged(ctx context.Context, survey failover.Survey) (problems error) {
	for i, replica := range survey.Replicas {
		if !survey.Diverged(i) || survey.Reports[i].Loading {
			continue
		}
		if m.rescues.of(replica.Address).running {
			m.replicas.askAfter(ctx, replica.Address, m.replicas.timeout, pauseWrites)
		} else if !m.beginRescue(ctx, survey, i) && survey.Reports[i].Follows == "" {
			_, err := m.order(ctx, survey, replica.Address, func(server *resp.Client) error {
				defer resumeWrites(server)
				return demote(server, detachCommand())
			})
			problems = errors.Join(problems, err)
		}
	}
	return problems
}

// beginRescue reports false if the server must wait for a later attempt.
func (m *monitor) beginRescue(ctx context.Context, survey failover.Survey, i int) bool {
	address := survey.Replicas[i].Address
	last := m.rescues.of(address)
	if time.Now().Before(last.retryAt) {
		return false
	}
	if err := m.pool.Rescued.Prepare(); err != nil {
		last.delay = 0 // Looking again costs the server nothing.
		m.noteUnsaved(ctx, address, last, err)
		return false
	}
	report, err := m.order(ctx, survey, address, isolate)
	if errors.Is(err, failover.ErrOvertaken) || ctx.Err() != nil {
		return true
	} else if err != nil {
		m.noteUnsaved(ctx, address, last, err)
		return false
	}
	survey.Reports = slices.Clone(survey.Reports)
	survey.Reports[i], last.running = report, true
	m.rescues.set(address, last)
	m.rescues.saving.Go(func() { m.save(m.lifetime, survey, i, last) })
	return true
}

// order gives one server commands in a term of their own, unless the shard has had another primary since the survey.
func (m *monitor) order(ctx context.Context, survey failover.Survey, address string, command func(*resp.Client) error) (failover.Report, error) {
	now := unsurveyed(m.view().Record, m.primary.Name)
	if now.Address != survey.Address || now.RunID != survey.RunID || now.Index(address) < 0 {
		return failover.Report{}, failover.ErrOvertaken
	}
	c, err := m.beginChange(ctx, m.primary.Name, now, now.Group, false)
	if err != nil {
		return failover.Report{}, err
	}
	defer c.Close()
	report := c.askAfter(ctx, address, c.timeout, command)
	return report, report.Problem
}

// isolate makes a server a primary that takes no writes, and closes its clients' connections.
func isolate(server *resp.Client) error {
	if err := pauseWrites(server); err != nil {
		return err
	}
	return send(server, append(closeLinksCommands(), []string{"REPLICAOF", "NO", "ONE"})...)
}

// pauseWrites passes a server that denies it.
func pauseWrites(server *resp.Client) error {
	_, err := server.Do("CLIENT", "PAUSE", strconv.FormatInt(pauseLease.Milliseconds(), 10), "WRITE")
	if resp.IsDenial(err) {
		return nil
	}
	return err
}

// resumeWrites need not succeed, since a pause ends by itself.
func resumeWrites(server *resp.Client) { _, _ = server.Do("CLIENT", "UNPAUSE") }

// demoteUnlessDiverged looks again with writes paused, since a proxy that has missed
// the failover may have written to the former primary after the survey.
func (c *change) demoteUnlessDiverged(server *resp.Client, i int, follow []string) error {
	if err := pauseWrites(server); err != nil {
		return err
	}
	report, err := c.readReport(server, c.Replicas[i].Address)
	if err != nil {
		return err
	}
	if c.Reports[i] = report; c.Diverged(i) {
		return errDiverged
	}
	defer resumeWrites(server)
	return demote(server, follow)
}

func (m *monitor) save(ctx context.Context, survey failover.Survey, i int, last rescueState) {
	address, credentials := survey.Replicas[i].Address, login.ToShards(m.pool.Settings())
	from, _ := survey.SafeUpTo(i)
	source := rescue.Source{
		Server: psync.Config{Address: address, User: credentials.User, Password: credentials.Password, TLS: credentials.TLS},
		From:   psync.Position{ID: from.History, Offset: from.Offset}, End: survey.Reports[i].Offset,
	}
	source.Database, source.KnowsDatabase = survey.OnlyDatabase(i)
	// A shard's name alone can be too long for a file's.
	name := fmt.Sprintf("%.100s-%.100s", url.QueryEscape(m.primary.Name), url.QueryEscape(strings.ReplaceAll(address, ":", "-")))
	saved, err := m.pool.Rescued.Save(ctx, name, source)
	if err != nil {
		m.noteUnsaved(ctx, address, last, err)
		return
	}
	if saved.Path != "" {
		what := "all its data"
		if saved.Writes > 0 {
			what = fmt.Sprintf("the writes that only it had (%d)", saved.Writes)
		}
		m.logger.Warn("saved a server's own writes before it follows the primary", "server", address, "saved", what, "file", saved.Path)
		m.noteEvent(ctx, state.Saved, address, fmt.Sprintf("%s: %s on %s", what, saved.Path, hostname()))
	}
	m.rescues.set(address, rescueState{saved: failover.Position{History: saved.Reached.ID, Offset: saved.Reached.Offset}})
}

// noteUnsaved stores an event only for the first of a run of failures, which could otherwise crowd out all others.
func (m *monitor) noteUnsaved(ctx context.Context, address string, last rescueState, cause error) {
	if last.running = false; ctx.Err() == nil && cause.Error() != last.problem {
		m.logger.Error("a server is not made a replica, since its own writes cannot be saved", "server", address, "error", cause)
		if last.problem == "" {
			m.noteEvent(ctx, state.Unsaved, address, fmt.Sprintf("saving its own writes has failed on %s: %v", hostname(), cause))
		}
		last.problem = cause.Error()
	}
	last.delay = min(max(2*last.delay, firstRescueDelay), lastRescueDelay)
	last.retryAt = time.Now().Add(last.delay)
	m.rescues.set(address, last)
}

func (m *monitor) noteEvent(ctx context.Context, kind state.EventKind, address, reason string) {
	_, err := m.pool.State.Update(ctx, func(r *state.Record) error {
		r.Note(state.Event{Time: time.Now().UTC(), Kind: kind, Shard: m.primary.Name, From: address, To: m.primary.Address, Reason: reason})
		return nil
	})
	if err != nil && ctx.Err() == nil {
		m.logger.Error("cannot store an event", "kind", string(kind), "error", err)
	}
}

func hostname() string {
	if name, err := os.Hostname(); err == nil {
		return name
	}
	return "the proxy's machine"
}

// divergedProblem is for any proxy's status, so it goes by the events.
func divergedProblem(events []state.Event, address string) string {
	for _, event := range slices.Backward(events) {
		if event.From != address {
			continue
		}
		if event.Kind == state.Unsaved {
			return event.Reason + "; it follows once that succeeds, or if you start it empty"
		}
		break
	}
	return "it may have writes that the primary lacks, and follows once they are saved"
}
