package acl

import (
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
)

// cause says why a command is denied. Where selectors differ, the highest is
// reported, since that selector came nearest to allowing the command.
type cause uint8

const (
	allowed cause = iota
	deniedCommand
	deniedUnlessNamed
	deniedKey
	deniedChannel
	deniedSortPattern
)

// The refusals that are not about the command itself.
const (
	ErrKeyDenied     = resp.ServerError("NOPERM No permissions to access a key")
	ErrChannelDenied = resp.ServerError("NOPERM No permissions to access a channel")
)

// Verdict is the outcome of [User.Check].
type Verdict struct {
	cause cause
	// index is the position of the key, channel or pattern at fault.
	index int
}

// Allowed reports whether the command may run.
func (v Verdict) Allowed() bool { return v.cause == allowed }

// Late reports a denial that Redis finds only as it runs the command. Within
// MULTI it queues such a command, and the error is one of EXEC's results.
func (v Verdict) Late() bool { return v.cause == deniedSortPattern }

// Check decides on a call, and allocates nothing. If arguments are missing, it goes by those that are there.
func (u *User) Check(spec *command.Spec, args [][]byte) Verdict {
	if u.unrestricted {
		return Verdict{}
	}
	return u.checkSelectors(spec, args)
}

func (u *User) checkSelectors(spec *command.Spec, args [][]byte) (nearest Verdict) {
	for i := range u.selectors {
		v := u.selectors[i].check(spec, args)
		if v.Allowed() {
			return v
		}
		if v.cause > nearest.cause || v.cause == nearest.cause && v.index > nearest.index {
			nearest = v
		}
	}
	return nearest
}

// Refusal returns the text of the error reply to a call that Check has denied.
func (u *User) Refusal(v Verdict, spec *command.Spec, args [][]byte) string {
	switch v.cause {
	case deniedKey:
		return string(ErrKeyDenied)
	case deniedChannel:
		return string(ErrChannelDenied)
	case deniedSortPattern:
		return "ERR " + strings.ToUpper(string(command.Echoed(args[v.index-1]))) + " option of SORT denied due to insufficient ACL permissions."
	}
	return "NOPERM " + u.explain(v, spec, args)
}

// RefusalInScript is [User.Refusal] for a call that a script makes.
func (u *User) RefusalInScript(v Verdict, spec *command.Spec, args [][]byte) string {
	if v.Late() {
		return u.Refusal(v, spec, args)
	}
	return "ERR ACL failure in script: " + strings.TrimPrefix(u.Refusal(v, spec, args), "NOPERM ")
}

// RefusalAtExec is [User.Refusal] for a call that has been queued in a transaction.
func (u *User) RefusalAtExec(v Verdict, spec *command.Spec, args [][]byte) string {
	reason := "execute the command or subcommand"
	switch v.cause {
	case deniedSortPattern:
		return u.Refusal(v, spec, args)
	case deniedKey:
		reason = "touch the specified keys"
	case deniedChannel:
		reason = "access one of the channels used as arguments"
	}
	return "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. " +
		"This command is no longer allowed for the following reason: no permission to " + reason
}

// explain words a denial as ACL DRYRUN does.
func (u *User) explain(v Verdict, spec *command.Spec, args [][]byte) string {
	text := "User " + u.name + " has no permissions to "
	switch v.cause {
	case deniedKey:
		return text + "access the '" + string(args[v.index]) + "' key"
	case deniedChannel:
		return text + "access the '" + string(args[v.index]) + "' channel"
	case deniedUnlessNamed:
		return text + "run the '" + spec.Name + "' command: the proxy cannot see all that it touches, " +
			"so the rules of a restricted user must end with +" + spec.Name
	}
	return text + "run the '" + spec.Name + "' command"
}

// MayListen reports whether the user may keep a subscription to a channel, or to
// a pattern. Redis disconnects a subscriber whose new rules do not allow it.
func (u *User) MayListen(name []byte, isPattern bool) bool {
	return slices.ContainsFunc(u.selectors, func(s selector) bool { return s.allowsChannel(name, isPattern) })
}

func (s *selector) check(spec *command.Spec, args [][]byte) Verdict {
	if !s.granted[spec.ID] {
		switch granted, byName := s.decide(spec, args); {
		case !granted:
			return Verdict{cause: deniedCommand}
		case byName:
		case spec.ID == command.Other && spec.Flags.Has(command.MovableKeys) && !s.hasEveryKey(readAndWrite):
			return Verdict{cause: deniedUnlessNamed}
		}
	}
	switch {
	case !s.allKeys && spec.HasKeys():
		return s.checkKeys(spec, args)
	case !s.allChannels && spec.Flags.Has(command.PubSub):
		return s.checkChannels(spec, args)
	}
	return Verdict{}
}

// decide reports whether the rules grant a command, and whether they do so by its name.
func (s *selector) decide(spec *command.Spec, args [][]byte) (granted, byName bool) {
	for _, rule := range slices.Backward(s.commands) {
		if rule.class.Contains(spec) && (rule.firstArgument == "" || len(args) > 1 && command.Is(args[1], rule.firstArgument)) {
			return rule.grants, !rule.class.IsCategory()
		}
	}
	return s.allCommands, false
}

func (s *selector) checkKeys(spec *command.Spec, args [][]byte) Verdict {
	found := false
	for index, needed := range spec.Permissions(args) {
		if found = true; !s.allowsKey(args[index], needed) {
			return Verdict{deniedKey, index}
		}
	}
	switch {
	case !spec.Flags.Has(command.MovableKeys), s.hasEveryKey(command.MayRead):
	case spec.Group == "stream" && !found:
		// An option that the table does not know hides the keys, and a newer shard may know it.
		return Verdict{deniedKey, len(args) - 1}
	case spec.Name == "sort", spec.Name == "sort_ro":
		for index := range command.SortPatterns(args) {
			if command.Is(args[index-1], "get") || slices.Contains(args[index], '*') {
				return Verdict{deniedSortPattern, index}
			}
		}
	}
	return Verdict{}
}

// allowsKey wants all that is needed from one pattern, as Redis does.
func (s *selector) allowsKey(key []byte, needed command.Permission) bool {
	return slices.ContainsFunc(s.keys, func(k keyPattern) bool {
		return k.grants&needed == needed && glob.Match(k.pattern, key, false)
	})
}

func (s *selector) hasEveryKey(needed command.Permission) bool {
	return s.allKeys || slices.ContainsFunc(s.keys, func(k keyPattern) bool {
		return k.grants&needed == needed && string(k.pattern) == "*"
	})
}

func (s *selector) checkChannels(spec *command.Spec, args [][]byte) Verdict {
	last := 0
	switch spec.Name {
	case "publish", "spublish":
		last = min(1, len(args)-1)
	case "subscribe", "ssubscribe", "psubscribe":
		last = len(args) - 1
	}
	for index := 1; index <= last; index++ {
		if !s.allowsChannel(args[index], spec.Name == "psubscribe") {
			return Verdict{deniedChannel, index}
		}
	}
	return Verdict{}
}

// allowsChannel takes a pattern only if a rule spells it the same.
func (s *selector) allowsChannel(name []byte, isPattern bool) bool {
	if isPattern {
		return s.allChannels || s.listsChannels(name)
	}
	return s.allChannels || slices.ContainsFunc(s.channels, func(pattern []byte) bool { return glob.Match(pattern, name, false) })
}
