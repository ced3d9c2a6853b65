package proxy

import (
	"cmp"
	"fmt"
	"slices"

	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
	"keyway/proxy/internal/task"
	"keyway/proxy/internal/transaction"
)

func addScriptCommands(table handlerTable) {
	cache := func(c *client) *scripts.Cache { return &c.front.scripts }
	table.add(routed(routeScript), "eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro")
	table.add(featureOf(cache, (*scripts.Cache).Load), "script|load")
	table.add(inTask(func(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
		return c.front.scripts.Exists(t, (*scriptCaller)(c), cmd)
	}), "script|exists")
	table.add(featureOf(cache, (*scripts.Cache).Flush), "script|flush")
	table.add(inTask(killScript), "script|kill", "function|kill")
	table.add(changingLibraries(scripts.LoadLibrary), "function|load")
	table.add(changingLibraries(scripts.DeleteLibrary), "function|delete")
	table.add(changingLibraries(scripts.FlushLibraries), "function|flush")
	table.add(changingLibraries(scripts.RestoreLibraries), "function|restore")
	table.add(feature(scripts.DescribeLibraries), "function|list", "function|dump")
	table.add(feature(scripts.CountLibraries), "function|stats")
}

func routeScript(c *client, cmd *call.Call) verdict {
	if !c.front.scripts.IsPlain((*scriptCaller)(c), cmd) {
		return startPlanning(c, cmd, runScript)
	}
	owner := c.pool.CommonOwner(cmd)
	if owner == nil {
		return c.refuse(cmd, c.pool.KeysApart(cmd))
	}
	if run := c.front.scripts.Route(c, cmd, owner, c.head != nil || c.moreInput); run != nil {
		return c.startTask(cmd, run)
	}
	return c.forward(owner, cmd)
}

// startPlanning is startTask for a script that may use keys which it does not name, and so waits for any hold.
func startPlanning(c *client, cmd *call.Call, run func(*client, *task.Task, *call.Call) outcome.Reply) verdict {
	hold := c.pool.Hold
	for _, key := range cmd.Keys() {
		hold = cmp.Or(hold, c.pool.Home(key).Hold)
	}
	switch {
	case hold == nil:
		return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply { return run(c, t, cmd) })
	case hold.Overdue:
		return c.reject(cmd, pool.ErrHeldTooLong)
	}
	return c.waitIn(hold.Waiting)
}

func runScript(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	plan := c.front.scripts.Plan(t, (*scriptCaller)(c), cmd)
	switch plan.Way {
	case scripts.Refused:
		return outcome.Error(plan.Refusal)
	case scripts.Untouched:
		if run := c.front.scripts.Route(c, cmd, plan.Owner, false); run != nil {
			return run(t, cmd)
		}
		return t.Exchange(t.LinkTo(plan.Owner), cmd)
	case scripts.Checked:
		if reply, done := plan.RunChecked(t); done {
			return reply
		}
	}
	x := &commit.Transaction{Cmd: plan.Evaluated(), KeepsWatch: c.watch != nil, User: c.user.Name()}
	return c.worker.frontends[plan.Owner.Pool.Index].coordinator.Run(t, x)
}

// execWithScripts is EXEC for a transaction with a script that needs a plan.
func execWithScripts(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	queued := c.transaction
	c.endTransaction()
	planned := c.front.scripts.PlanTransaction(t, (*scriptCaller)(c), cmd)
	if !planned.InProxy && queued.StaysTogether(c.pool, c.watch) {
		owner := queued.Owner(c.pool)
		scripts.ProvideFunctions(t, planned.Exec, owner)
		return completeExec(c, t, queued, planned.Translate(transaction.Exec(t, planned.Exec, owner, c.watch)))
	}
	home := homeOf(c, queued.FirstKey)
	if obstacle := home.obstacle(); obstacle != nil {
		defer c.unwatch()
		return execRefusal(c, cmd, home, obstacle)
	}
	return completeExec(c, t, queued, commitExec(c, t, planned.Exec, home.coordinator))
}

// killScript asks the shards first, since a script in a proxy may be waiting for one that is busy.
func killScript(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	onShards := scripts.Kill(t, cmd)
	if !onShards.HasCode("NOTBUSY") {
		return onShards
	}
	switch killed, refusal := c.front.gate.KillScripts(t, cmd.Spec.Parent.Name == "function"); {
	case killed:
		return outcome.OK
	case refusal != nil:
		return outcome.Error(refusal)
	}
	return onShards
}

// changingLibraries has every proxy forget what it knows of the functions, by claiming the pool for the change.
func changingLibraries(change task.Func) handler {
	return inTask(func(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
		defer c.front.forgetFunctions()
		if onlyAdds := cmd.Spec.Name == "function|load" && len(cmd.Args) == 3; !onlyAdds && c.front.obstacle() == nil {
			var f gate.Footprint
			f.Reset(c.pool)
			f.AddPool()
			t.Gate.Leave(t)
			claim, err := c.front.gate.Claim(t, f.Keys())
			if err != nil {
				return outcome.Failed("ERR the libraries cannot be changed now: "+err.Error(), outcome.NotApplied)
			}
			defer claim.Release()
		}
		return change(t, cmd)
	})
}

func (f *frontend) forgetFunctions() { f.scripts.ForgetFunctions(f.Process.Clock()) }

// scriptCaller is a client as package scripts sees it.
type scriptCaller client

func (c *scriptCaller) Pool() *pool.Pool { return c.pool }

func (c *scriptCaller) Obstacle(p *pool.Pool) error { return c.worker.frontends[p.Index].obstacle() }

func (c *scriptCaller) RulesFor(cmd *call.Call) scripts.Rules {
	if c.modes&modeRestricted == 0 && !c.front.routesAway && !c.front.confinesScripts() {
		return nil
	}
	rules := scriptRules{Rights: c.user.RightsFor(cmd.Spec, cmd.Args), user: c.user, pools: []*frontend{c.front}}
	for _, key := range cmd.Keys() {
		for p := c.pool; p.Placement.Shard(key) < 0; {
			if p = p.RoutedTo(key); !slices.Contains(rules.pools, c.worker.frontends[p.Index]) {
				rules.pools = append(rules.pools, c.worker.frontends[p.Index])
			}
		}
	}
	if c.user.Unrestricted() && !slices.ContainsFunc(rules.pools, func(f *frontend) bool { return f.restrictions.deniesAny() || f.confinesScripts() }) {
		return nil
	}
	return rules
}

// confinesScripts reports whether they must be kept from other pools' databases. A twemproxy file has no such rule.
func (f *frontend) confinesScripts() bool {
	return (f.config.Database != 0 || f.Neighbours() != nil) && !f.config.Twemproxy && !f.IsCluster
}

// scriptRules are a user's rights, and the restrictions of the pools that a call's keys go through.
type scriptRules struct {
	acl.Rights
	user  *acl.User
	pools []*frontend
}

func (r scriptRules) Allows(spec *command.Spec) bool {
	return r.Rights.Allows(spec) && r.restriction(spec) == nil
}

func (r scriptRules) AllowsModules() bool {
	return r.Rights.AllowsModules() && !slices.ContainsFunc(r.pools, func(f *frontend) bool { return f.restrictions.mayDenyModules() })
}

func (r scriptRules) restriction(spec *command.Spec) error {
	for _, f := range r.pools {
		if denial := f.restrictions.check(demand{spec: spec}); denial != nil {
			return denial
		}
		if f.confinesScripts() && slices.Contains([]string{"select", "swapdb", "flushall", "move", "copy"}, spec.Name) {
			return errOneDatabase(f.pool)
		}
	}
	return nil
}

func (r scriptRules) Denial(spec *command.Spec) error {
	if spec == nil {
		return resp.ServerError("ERR ACL failure in script: No permissions to access a key")
	}
	return cmp.Or(r.restriction(spec), fmt.Errorf("ERR ACL failure in script: User %s has no permissions to run the '%.100s' command", r.user.Name(), spec.Name))
}

// permitInScript is the exact rule, for a call that a script makes in the proxy.
func (f *frontend) permitInScript(userName string, cmd *call.Call) error {
	user := f.users.Named(userName)
	if user == nil {
		return resp.ServerError("ERR ACL failure in script: its user has been removed")
	}
	if v := user.Check(cmd.Spec, cmd.Args); !v.Allowed() {
		f.countDenial(resp.ServerError(user.Refusal(v, cmd.Spec, cmd.Args)))
		return resp.ServerError(user.RefusalInScript(v, cmd.Spec, cmd.Args))
	}
	if denial := f.checkRestrictions(cmd); denial != nil {
		f.pool.Stats.Denied++
		return denial
	}
	if !cmd.Spec.Accepts(len(cmd.Args)) { // Only redis.acl_check_cmd asks about such a call, which reaches no database.
		return nil
	}
	if cmd.Spec != call.Select {
		return f.checkReach(cmd)
	}
	if f.HasOneDatabase() && string(cmd.Args[1]) != "0" {
		return command.ErrNoSuchDatabase
	}
	f.heat.NoteUse(cmd.Args[1], false)
	return nil
}
