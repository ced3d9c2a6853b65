package roles

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

// Promotion is the operator's choice of a primary in place of a lost one.
type Promotion struct {
	Shard string `json:"shard"`
	From  string `json:"from"`
	To    string `json:"to"`
	// Risks say what may be lost.
	Risks []string `json:"risks"`
	// Alone means that etcd is away, so that each proxy must be told.
	Alone bool `json:"without_etcd"`
	Done  bool `json:"done"`
}

// Promote makes a server the primary whatever the rules of failover say, or with
// force unset only tells what that would cost. If to is empty, the one with most data is taken.
func (d *Driver) Promote(ctx context.Context, shard, to string, force bool) (Promotion, error) {
	view := d.view()
	if _, grouped := view.Groups[shard]; !grouped {
		return Promotion{}, fmt.Errorf("shard %q has no replica, so only its primary has its keys; start that again, "+
			"or start a new server on a copy of its files and name it to `keyway shard replace --keep-data`", shard)
	}
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	survey := servers.survey(ctx, view.Record, shard, true)
	promotion := Promotion{Shard: shard, From: survey.Address, To: survey.Address, Alone: view.Outage != nil}
	if survey.Health() == failover.Healthy {
		if promotion.Done = to == survey.Address; promotion.Done {
			return promotion, nil
		}
		return promotion, fmt.Errorf("the primary of shard %q, %s, is sound; `keyway switchover` changes it and loses nothing", shard, survey.Address)
	}
	candidate, err := forcedCandidate(survey, to)
	if err == nil && force {
		survey, candidate, err = d.force(ctx, shard, survey, to, promotion.Alone)
	}
	if err != nil {
		return promotion, err
	}
	if candidate != failover.SamePrimary {
		promotion.To = survey.Replicas[candidate].Address
	}
	promotion.Risks, promotion.Done = d.risks(shard, survey, candidate, promotion.Alone), force
	return promotion, nil
}

// force returns the survey by which it chose.
func (d *Driver) force(ctx context.Context, shard string, survey failover.Survey, to string, alone bool) (failover.Survey, int, error) {
	c, err := d.beginChange(ctx, shard, survey, survey.Group, alone)
	if err != nil {
		return survey, 0, err
	}
	defer c.release(ctx)
	c.detach(ctx)
	survey = c.Survey
	candidate, err := forcedCandidate(survey, to)
	if err != nil {
		return survey, 0, cmp.Or(c.problems, err)
	}
	if err := c.promote(ctx, candidate, state.Forced, "the primary "+survey.Health().String(), nil); err != nil {
		return survey, 0, err
	}
	if err := c.repoint(ctx); err != nil {
		c.logger.Warn("a replica is not yet pointed at the new primary", "error", err)
	}
	return survey, candidate, nil
}

func forcedCandidate(survey failover.Survey, to string) (candidate int, err error) {
	if to == "" {
		return survey.Force()
	}
	report := survey.Primary
	if candidate = survey.Index(to); candidate >= 0 {
		report = survey.Reports[candidate]
	} else if to != survey.Address {
		return 0, fmt.Errorf("%s is not one of the shard's servers; if it has the shard's keys, name it to `keyway shard replace --keep-data`", to)
	}
	if !report.Answered() {
		return 0, fmt.Errorf("%s does not answer: %w", to, report.Problem)
	}
	return candidate, nil
}

const toBeSaved = "the pool will lack them, and they are saved to a file before it becomes a replica"

func (d *Driver) risks(shard string, survey failover.Survey, candidate int, alone bool) (risks []string) {
	report := survey.Primary
	if candidate != failover.SamePrimary {
		report = survey.Reports[candidate]
	}
	seen, reach := d.lastPosition(shard), report.Reach(survey.History)
	switch {
	case report.Empty:
		risks = append(risks, "it is empty: all of the shard's keys are lost to the pool, and its replicas will be emptied once their data is saved to a file")
	case reach < 0:
		risks = append(risks, "it was not following the primary, so any of the shard's writes may be missing")
	case seen.history != survey.History:
		risks = append(risks, "the writes that had not reached it are lost; this proxy has not seen how far the primary was")
	default:
		risks = append(risks, fmt.Sprintf("it lacks %d bytes of the writes that the primary had when last seen, %v ago; later ones may be lost too",
			max(seen.offset-reach, 0), time.Since(seen.at).Round(time.Millisecond)))
	}
	if candidate != failover.SamePrimary && d.ack().Mode == conf.AckInSync && survey.Replicas[candidate].Sync != state.InSync {
		risks = append(risks, "it is not in sync, so the writes that it lacks may have been acknowledged")
	}
	passOver := func(address string, theirs failover.Report) {
		switch theirReach := theirs.Reach(survey.History); {
		case !theirs.Answered():
			risks = append(risks, address+" does not answer and may have newer writes, even confirmed ones; "+toBeSaved)
		case !theirs.Empty && (theirReach < 0 || theirReach > reach):
			risks = append(risks, fmt.Sprintf("%s may have writes that it lacks (%d keys against %d); %s", address, theirs.Keys, report.Keys, toBeSaved))
		}
	}
	if candidate != failover.SamePrimary {
		passOver(survey.Address, survey.Primary)
	}
	for i, replica := range survey.Replicas {
		theirs := survey.Reports[i]
		foreign := replica.State == state.Listed && theirs.Answered() && theirs.Reach(survey.History) < 0 // It is never pointed anywhere.
		if i != candidate && !foreign && (theirs.Answered() || replica.State != state.Detached) {
			passOver(replica.Address, theirs)
		}
	}
	if alone {
		risks = append(risks, "without etcd, a proxy that is not told goes on with the old primary if that returns, and the pool will lack those writes")
	}
	return risks
}
