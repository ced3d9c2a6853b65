package scripts

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

var (
	// secret marks the errors of check.lua, so that no script can forge one and be run a second time.
	secret      = rand.Text()
	signalStart = []byte("-KEYWAY " + secret + " ")
	missing     = outcome.Error(script.ErrNoScript).Raw
)

// The reasons for which check.lua stops a script.
const (
	foreignKey    = 'k'
	deniedKey     = 'p'
	deniedCommand = 'c'
	// ownError is none: the script's own error follows.
	ownError = 'e'
)

// CheckedCall returns the call as the shard gets it.
func (p *Plan) CheckedCall(byDigest bool) *call.Call {
	form, name := p.code.form(p.options()), "EVAL"
	code := form.source
	if byDigest {
		name, code = "EVALSHA", form.digest
	}
	if p.cmd.Spec.Flags.Has(command.ReadOnly) {
		name += "_RO"
	}
	cmd := call.Resolve(resp.AppendCommand(nil, slices.Concat([][]byte{[]byte(name), []byte(code)}, p.cmd.Args[2:], [][]byte{p.base(), []byte(secret)})...))
	cmd.Generated = true
	return cmd
}

// RunChecked runs the script on its shard. It reports false if that has had no effect, and it must run in the proxy.
func (p *Plan) RunChecked(t *task.Task) (reply outcome.Reply, done bool) {
	if reply = t.Exchange(t.LinkTo(p.Owner), p.CheckedCall(true)); bytes.Equal(reply.Raw, missing) {
		reply = t.Exchange(t.LinkTo(p.Owner), p.CheckedCall(false))
	}
	return p.Translate(reply)
}

// Translate makes the reply to a checked call that of the client's own. It reports false as [Plan.RunChecked] does.
func (p *Plan) Translate(reply outcome.Reply) (_ outcome.Reply, done bool) {
	if !reply.IsError() || reply.Failure != nil {
		return reply, true
	}
	signal, isSignal := bytes.CutPrefix(reply.Raw, signalStart)
	if !isSignal || len(signal) < 2 {
		return outcome.Of(p.renamed(reply.Raw)), true
	}
	hasWritten, reason, rest := signal[0] == '1', signal[1], signal[2:]
	if reason == ownError {
		return outcome.Of(slices.Concat([]byte{byte(resp.KindError)}, rest)), true
	}
	digits, _, _ := bytes.Cut(rest, []byte(";"))
	word, _ := hex.DecodeString(string(digits))
	if reason == foreignKey {
		p.cache.strays.noteKey(p, word)
	}
	if p.obstacle != nil {
		return outcome.Error(p.explain(reason, string(word), p.obstacle.Error())), true
	}
	if hasWritten {
		p.cache.strays.noteLate(p)
	}
	return outcome.Error(p.explain(reason, string(word), "it has written already; from now on it runs across shards")), hasWritten
}

func (p *Plan) explain(reason byte, word, why string) error {
	name, _, _ := strings.Cut(word, "|")
	spec := cmp.Or(command.Named(word), command.Named(name), &command.Spec{Name: name})
	switch {
	case reason == foreignKey && p.obstacle != nil:
		return fmt.Errorf("CROSSSLOT The script's key %.100q does not stay with its declared keys, and %s: %s", word, why, pool.FixByHashTag)
	case reason == foreignKey:
		return fmt.Errorf("CROSSSLOT The script's key %.100q does not stay with its declared keys, and %s", word, why)
	case reason == deniedKey:
		return p.rules.Denial(nil)
	case reason == deniedCommand && p.rules != nil && (spec.ID == command.Other || !p.rules.Allows(spec)):
		return p.rules.Denial(spec)
	case reason == deniedCommand:
		return fmt.Errorf("CROSSSLOT The script's %s spans every shard, and %s", spec.Title(), why)
	}
	return fmt.Errorf("CROSSSLOT The shard does not say which keys the script's %.100q has, and %s", name, why)
}

// renamed gives an error the name of the client's own script or function.
func (p *Plan) renamed(failure []byte) []byte {
	failure = bytes.ReplaceAll(failure, []byte(p.code.form(p.options()).digest), []byte(p.code.name))
	if p.code.library != "" {
		failure = bytes.ReplaceAll(failure, []byte("user_script:"), []byte("user_function:"))
	}
	return failure
}
