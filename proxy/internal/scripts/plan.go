package scripts

import (
	"bytes"
	"fmt"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/internal/redis/script/reach"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const errUnreadable = resp.ServerError("ERR the proxy cannot tell which keys this script uses: it is longer than 4 MB, or nested too deeply")

// Rules are what a caller's scripts may do, as far as that can be told before a call's arguments are known.
type Rules interface {
	// Allows reports whether they allow every call of a command whose keys they allow.
	Allows(*command.Spec) bool
	AllowsModules() bool
	// KeyPrefixes are beginnings with which any key is allowed.
	KeyPrefixes() []string
	// Denial is the error for a command, or for a key if that is nil.
	Denial(*command.Spec) error
}

// Caller is the client of a call.
type Caller interface {
	Pool() *pool.Pool
	// RulesFor is nil if it may do anything.
	RulesFor(*call.Call) Rules
	// Obstacle says why a pool cannot make claims, or is nil.
	Obstacle(*pool.Pool) error
}

// Way is where a script runs.
type Way uint8

// The ways.
const (
	// Untouched scripts run on their shard as they are.
	Untouched Way = iota
	// Checked ones run there with a check of each call.
	Checked
	InProxy
	// Refused ones do not run.
	Refused
)

// Plan is how one call of a script is carried out.
type Plan struct {
	Way Way
	// Owner is the shard of its declared keys, or any if it has none.
	Owner   *pool.Shard
	Refusal error

	cache *Cache
	pool  *pool.Pool
	cmd   *call.Call
	code  *code
	rules Rules
	// home is the first declared key that is not empty, or nil.
	home     []byte
	obstacle error
	// keys are the others that the script is known to use. open says that it may use any.
	keys [][]byte
	open bool
}

// parts reports whether a script must be kept from some keys. A cluster's nodes see to that themselves.
func parts(p *pool.Pool) bool { return p.Placement.Parts() && !p.IsCluster }

// IsPlain reports whether a call is known to need no more than the shard of its declared keys. Any other needs a [Plan].
func (c *Cache) IsPlain(caller Caller, cmd *call.Call) bool {
	p, rules := caller.Pool(), caller.RulesFor(cmd)
	known := c.known(p, cmd)
	if !parts(p) && rules == nil || len(cmd.KeyIndexes()) == 0 && !isWellFormed(cmd) {
		return true
	}
	if known == nil || len(cmd.KeyIndexes()) > 1 && p.CommonOwner(cmd) == nil {
		return false
	}
	a := known.analysedAtOnce()
	return a != nil && (a.onlyDeclared || !parts(p) && allowsAllKeys(rules)) && allowsCommands(rules, a) && (rules == nil || !a.OtherCommands)
}

func allowsAllKeys(rules Rules) bool { return rules == nil || slices.Contains(rules.KeyPrefixes(), "") }

// allowsCommands reports whether a shard can be left to run those that a script spells out. It does not know the caller's rights.
func allowsCommands(rules Rules, a *analysis) bool {
	return rules == nil || !a.AsksRights && !slices.ContainsFunc(a.Commands, func(each reach.Command) bool { return !rules.Allows(each.Spec) })
}

// known returns a call's code if no shard need be asked for it.
func (c *Cache) known(p *pool.Pool, cmd *call.Call) (found *code) {
	switch {
	case call.Has(cmd.Spec, call.CallsFunction):
		if function, isFresh := c.functions.find(cmd.Args[1], p.Loop.Clock()); isFresh {
			return function
		}
		return nil
	case call.Has(cmd.Spec, call.ByDigest):
		found = c.lookUp(cmd.Args[1])
	case isWellFormed(cmd):
		found = c.remember(cmd.Args[1])
	}
	if found != nil && !found.isShelved.Load() {
		c.shelve(p, found, evaluatedPrefix)
	}
	return found
}

// locate returns a call's code, for which it may ask the shards.
func (c *Cache) locate(t *task.Task, cmd *call.Call) (*code, error) {
	if found := c.known(t.Pool(), cmd); found != nil {
		return found, nil
	}
	if callsFunction(cmd) {
		return c.findFunction(t, cmd.Args[1])
	}
	c.fetch(t, cmd.Args[1])
	if found := c.lookUp(cmd.Args[1]); found != nil {
		return found, nil
	}
	return nil, script.ErrNoScript
}

// find returns a call's code, analysed.
func (c *Cache) find(t *task.Task, cmd *call.Call, queued *queuedLibraries) (*code, error) {
	found, err := queued.find(cmd)
	if found == nil && err == nil {
		found, err = c.locate(t, cmd)
	}
	if err != nil {
		return nil, err
	}
	if found.analysedAtOnce() == nil {
		t.OffLoop(func() { found.analyse() })
	}
	if !found.analyse().Invalid {
		return found, nil
	}
	if found.library != "" {
		return nil, errUnreadable
	}
	switch loaded := t.Call(t.Pool().AnyShard(), "SCRIPT", "LOAD", found.source); { // It has the words for the mistake.
	case loaded.Failure != nil:
		return nil, loaded.Reply().BeforeWriting().Failure
	case loaded.Succeeded():
		return nil, errUnreadable
	case call.Has(cmd.Spec, call.ByDigest):
		return nil, script.ErrNoScript
	default:
		return nil, loaded.Err()
	}
}

// Plan takes the first way that fits a call which is not [Cache.IsPlain].
func (c *Cache) Plan(t *task.Task, caller Caller, cmd *call.Call) *Plan {
	return c.plan(t, caller, cmd, nil)
}

func (c *Cache) plan(t *task.Task, caller Caller, cmd *call.Call, queued *queuedLibraries) *Plan {
	p := &Plan{cache: c, pool: t.Pool(), cmd: cmd, rules: caller.RulesFor(cmd), Owner: t.Pool().AnyShard()}
	if !isWellFormed(cmd) {
		return p
	}
	if p.code, p.Refusal = c.find(t, cmd, queued); p.Refusal != nil {
		p.Way = Refused
		return p
	}
	declared, _ := cmd.ScriptArguments()
	if len(declared) > 0 {
		p.home = declared[max(slices.IndexFunc(declared, func(key []byte) bool { return len(key) > 0 }), 0)]
		p.Owner = p.pool.Owner(p.home)
	}
	p.obstacle = caller.Obstacle(p.Owner.Pool)
	if p.choose(declared); p.Way == Untouched && p.code.isQueued { // A checked call brings its source along.
		p.Way = Checked
	}
	if p.Way == Checked && !p.code.canBeChecked(t) {
		if p.Way = InProxy; p.obstacle != nil {
			p.Way, p.Refusal = Refused, fmt.Errorf("CROSSSLOT The script's calls cannot be checked, since it uses _G, loadstring or their like, and %w", p.obstacle)
		}
	}
	return p
}

func (p *Plan) choose(declared [][]byte) {
	a := p.code.analyse()
	strays, proved := p.expand(a)
	isApart := slices.ContainsFunc(declared, func(key []byte) bool { return len(key) > 0 && !p.pool.Together(p.home, key) })
	allowed := allowsCommands(p.rules, a)
	switch {
	case proved && allowed && p.pool.CommonOwner(p.cmd) != nil && (p.rules == nil || !a.OtherCommands && (a.onlyDeclared || allowsAllKeys(p.rules))):
		p.Way = Untouched
	case p.obstacle != nil && isApart:
		p.Way, p.Refusal = Refused, fmt.Errorf("%w, and %w", p.pool.KeysApart(p.cmd), p.obstacle)
	case p.obstacle != nil:
		p.Way = Checked
	case isApart || strays || !allowed || a.Escapes || !p.hasCompany() || p.cache.strays.has(p):
		p.Way = InProxy
	default:
		p.Way = Checked
	}
}

// expand works out the keys that the analysis has found. It reports whether any may not stay with the declared ones, and whether all keys do.
func (p *Plan) expand(a *analysis) (strays, proved bool) {
	declared, arguments := p.cmd.ScriptArguments()
	strays, proved, p.open = a.coversKeyspace, !a.OtherKeys, a.OtherKeys || a.coversKeyspace
	var texts [][]byte
	for _, key := range a.Keys {
		if key.IsDeclared() {
			continue
		}
		texts = key.AppendTexts(texts[:0], declared, arguments)
		for _, text := range texts {
			if !key.IsPrefix {
				p.keys = append(p.keys, text)
			}
			if p.home == nil || !p.pool.Together(p.home, text) || key.IsPrefix && !settles(p.pool, text) {
				strays, proved = strays || len(text) > 0 && !key.BeginsEmpty(declared, arguments), false
			}
		}
		p.open = p.open || key.IsPrefix
	}
	return strays && parts(p.pool), proved && !strays || !parts(p.pool)
}

// settles reports whether all keys that begin with a prefix stay together, in whichever pool.
func settles(p *pool.Pool, prefix []byte) bool {
	for ; p.Placement.Settles(prefix); p = p.RoutedTo(prefix) {
		if p.Placement.Shard(prefix) >= 0 {
			return true
		}
	}
	return false
}

// base returns a short beginning of the first key that [settles], or nothing.
func (p *Plan) base() []byte {
	if len(p.home) == 0 {
		return nil
	}
	for _, in := range []*pool.Pool{p.pool, p.Owner.Pool} {
		affinity := in.Placement.Affinity(p.home)
		end := bytes.Index(p.home, affinity) + len(affinity)
		for _, prefix := range [][]byte{p.home[:end], p.home[:min(end+1, len(p.home))]} { // A tag has yet to be closed.
			if settles(p.pool, prefix) {
				return prefix
			}
		}
	}
	return nil
}

// hasCompany reports whether other keys are meant to stay with the declared ones, and the caller may use them.
func (p *Plan) hasCompany() bool {
	if p.rules != nil && !slices.ContainsFunc(p.rules.KeyPrefixes(), func(prefix string) bool { return bytes.HasPrefix(p.home, []byte(prefix)) }) {
		return false
	}
	return len(p.Owner.Pool.Shards) == 1 && (p.home != nil || !parts(p.pool)) || p.base() != nil || len(p.Owner.Pool.Placement.Affinity(p.home)) < len(p.home)
}

// CanClaim reports whether the script could run in the proxy.
func (p *Plan) CanClaim() bool { return p.code != nil && p.obstacle == nil }

// Evaluated returns the call as the proxy evaluates it.
func (p *Plan) Evaluated() *call.Call {
	cmd, a := *p.cmd, p.code.analyse()
	cmd.Script = &call.Script{Source: p.code.source, Name: p.code.name, Keys: p.keys, Widens: p.open, IsPinnable: !a.Escapes && allowsCommands(p.rules, a)}
	if a.OtherKeys && p.hasCompany() {
		cmd.Script.Met = func(key []byte) { p.cache.strays.noteKey(p, key) }
	}
	return &cmd
}

// StandIn returns a call that only fails as a refused one does, for its place in a transaction.
func (p *Plan) StandIn() *call.Call {
	cmd := call.New("EVAL_RO", "return {err = ARGV[1]}", "0", p.Refusal.Error())
	cmd.Generated = true
	return cmd
}
