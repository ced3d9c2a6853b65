package scripts

import (
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// Transaction is an EXEC whose scripts have been planned.
type Transaction struct {
	// Exec has the commands as they are to be sent or evaluated.
	Exec *call.Call
	// InProxy says that it needs a claim, wherever its declared keys are.
	InProxy bool
	// checked has a plan for each result that must be translated, and nil for the others.
	checked []*Plan
}

// ArePlain is [Cache.IsPlain] for all the scripts of a transaction.
func (c *Cache) ArePlain(caller Caller, exec *call.Call) bool {
	return !callsAfterChange(exec.Queued) &&
		!slices.ContainsFunc(exec.Queued, func(each *call.Call) bool { return call.Has(each.Spec, call.RunsScript) && !c.IsPlain(caller, each) })
}

// PlanTransaction has the proxy evaluate all of a transaction's scripts, or none. A checked one
// that strays could not be run again there, since the shard has gone on to the later commands.
func (c *Cache) PlanTransaction(t *task.Task, caller Caller, exec *call.Call) Transaction {
	plans, x := make([]*Plan, len(exec.Queued)), Transaction{Exec: call.Transaction(slices.Clone(exec.Queued)...)}
	var libraries *queuedLibraries
	followsChanges := callsAfterChange(exec.Queued)
	for i, each := range exec.Queued {
		switch {
		case each.Spec == scriptLoad:
			c.Remember(each.Args[2])
		case followsChanges && changesLibraries(each):
			if libraries == nil {
				libraries = listLibraries(t)
			}
			libraries.apply(t, each)
		case call.Has(each.Spec, call.RunsScript):
			plans[i] = c.plan(t, caller, each, libraries)
			x.InProxy = x.InProxy || plans[i].Way != Untouched && plans[i].CanClaim()
		}
	}
	sent := map[string]bool{}
	for i, p := range plans {
		var checked *Plan
		switch {
		case p == nil:
		case p.Way == Refused:
			x.Exec.Queued[i] = p.StandIn()
		case x.InProxy && p.code != nil:
			x.Exec.Queued[i] = p.Evaluated()
		case p.Way == Checked:
			digest := p.code.form(p.options()).digest
			x.Exec.Queued[i], checked = p.CheckedCall(sent[digest]), p
			sent[digest] = true
		}
		if !exec.Queued[i].AtProxy {
			x.checked = append(x.checked, checked)
		}
	}
	return x
}

// Translate is [Plan.Translate] for the reply to EXEC.
func (x Transaction) Translate(executed outcome.Reply) outcome.Reply {
	if resp.Kind(executed.Raw[0]) != resp.KindArray || executed.IsNull() {
		return executed
	}
	count, results := resp.Header(executed.Raw)
	translated := resp.AppendArrayHeader(nil, count)
	for _, p := range x.checked[:min(count, len(x.checked))] {
		var result outcome.Reply
		if result.Raw, results = resp.Next(results); p != nil {
			result, _ = p.Translate(result)
		}
		translated = append(translated, result.Raw...)
	}
	return outcome.Of(append(translated, results...))
}
