package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
)

const catchUpPollInterval = 200 * time.Microsecond

// Switchover starts a job that makes a replica the shard's primary, and loses no write.
// to is the best replica if it is empty, and is attached first if it is new.
func (p *Pool) Switchover(ctx context.Context, shard, to string) (job uint64, err error) {
	record, err := p.steerable(ctx, shard)
	if err != nil {
		return 0, err
	}
	description := "switchover " + shard
	if to != "" {
		if to, err = parseServer(shard, to); err != nil {
			return 0, err
		}
		description += " --to " + to
	}
	switch {
	case to == record.Addresses[shard]:
		return 0, fmt.Errorf("%s is the primary of shard %q already", to, shard)
	case to == "" && len(record.Groups[shard].Replicas) == 0:
		return 0, fmt.Errorf("shard %q has no replica; name an empty server with --to", shard)
	}
	return p.start(ctx, state.Job{Kind: "switchover", Description: description, Shard: shard}, func(ctx context.Context, task *Task) error {
		s := &switchover{Task: task, shard: shard, candidate: to, servers: p.newServers(taskNamePrefix, nil)}
		return s.run(ctx)
	})
}

// switchover is a hold on one shard, in which its replica catches up and is crowned.
type switchover struct {
	*Task
	shard, candidate string
	servers          *servers
	helm             *helm // of the present attempt
}

func (s *switchover) run(ctx context.Context) (err error) {
	defer s.servers.close()
	defer s.releaseHelm(ctx)
	former := s.pool.View().Addresses[s.shard]
	if s.candidate == "" {
		survey, err := s.surveyHealthy(ctx)
		if err != nil {
			return err
		}
		candidate, err := survey.BestReplica()
		if err != nil {
			return err
		}
		s.candidate = survey.Replicas[candidate].Address
	} else if s.pool.View().Groups[s.shard].Index(s.candidate) < 0 {
		if err := s.addReplica(ctx, s.shard, s.candidate); err != nil {
			return err
		}
		s.SetSummary(fmt.Sprintf("%s stays a replica of the shard", s.candidate))
	}
	held := cutover{Task: s.Task, fenced: []string{s.shard}, limit: DefaultCutoverLimit}
	if err := held.hold(ctx, s.prepare, s.swap); err != nil {
		return err
	}
	s.SetSummary(fmt.Sprintf("the primary is %s; %s is its replica, until `keyway replica remove %s %[2]s`", s.candidate, former, s.shard))
	s.links.close()
	s.spreadFence(ctx, s.shard)
	return nil
}

func (s *switchover) releaseHelm(ctx context.Context) {
	if s.helm != nil {
		s.helm.release(ctx)
		s.helm = nil
	}
}

func (s *switchover) done() bool { return s.pool.View().Addresses[s.shard] == s.candidate }

func (s *switchover) surveyHealthy(ctx context.Context) (failover.Survey, error) {
	survey := s.servers.survey(ctx, s.pool.View().Record, s.shard, true)
	return survey, refuseUnlessHealthy(survey)
}

// prepare does all that can be done before the hold.
func (s *switchover) prepare(ctx context.Context) error {
	for {
		if s.releaseHelm(ctx); s.done() {
			return errAlreadyDone
		}
		survey, err := s.awaitReplica(ctx, s.servers, s.shard, s.candidate)
		if err != nil {
			return err
		}
		group, _ := survey.Reconcile()
		if s.helm, err = s.pool.takeHelm(ctx, s.shard, survey, group, false); errors.Is(err, failover.ErrOvertaken) {
			continue
		} else if err != nil {
			return err
		}
		s.helm.look(ctx)
		if err := cmp.Or(s.helm.Primary.Problem, s.helm.Reports[group.Index(s.candidate)].Problem); !errors.Is(err, failover.ErrOvertaken) {
			return err
		}
	}
}

// swap runs while no proxy writes to the shard. The pause stops expiry, and the clients
// that bypass Keyway; the proxies are kept away by the fence, however long this takes.
func (s *switchover) swap(ctx context.Context) error {
	h, candidate, former := s.helm, s.helm.Index(s.candidate), s.helm.Address
	pause := []string{"CLIENT", "PAUSE", strconv.FormatInt(DefaultCutoverLimit.Milliseconds(), 10), "WRITE"}
	if h.Primary = h.ask(ctx, former, h.timeout, pause); h.Health() != failover.Healthy {
		return errors.Join(fmt.Errorf("the primary %s", h.Health()), h.Primary.Problem)
	}
	defer h.ask(context.WithoutCancel(ctx), former, h.timeout, []string{"CLIENT", "UNPAUSE"})
	for {
		report := h.ask(ctx, s.candidate, h.timeout)
		if h.Reports[candidate] = report; !report.Answered() {
			return fmt.Errorf("replica %s: %w", s.candidate, report.Problem)
		}
		if report.InStep(h.Primary) {
			break
		}
		sleep(ctx, catchUpPollInterval)
	}
	err := h.crown(ctx, candidate, state.Switchover, "the operator has asked for it", func(r state.Record) error {
		if !s.owns(r) || !holds(r) {
			return move.ErrDeposed
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := h.point(ctx); err != nil {
		s.logger.Warn("a replica is not yet pointed at the new primary", "error", err)
	}
	return nil
}
