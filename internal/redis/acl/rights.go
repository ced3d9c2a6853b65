package acl

import (
	"bytes"
	"slices"

	"keyway/internal/redis/command"
)

// Rights are one of a user's sets of rights, for those who must judge calls before their arguments are known.
// What they allow is allowed. The user may be allowed more, by other sets or finer patterns.
type Rights struct{ selector *selector }

// RightsFor returns the set that allows a call, or else the first.
func (u *User) RightsFor(spec *command.Spec, args [][]byte) Rights {
	index := slices.IndexFunc(u.selectors, func(s selector) bool { return s.check(spec, args).Allowed() })
	return Rights{&u.selectors[max(index, 0)]}
}

// Allows reports whether they allow every call of a command whose keys they allow.
func (r Rights) Allows(spec *command.Spec) bool {
	s := r.selector
	return s.granted[spec.ID] && (s.allChannels || !spec.Flags.Has(command.PubSub))
}

// AllowsModules reports whether they allow every command outside the table.
func (r Rights) AllowsModules() bool {
	return r.selector.allCommands && !slices.ContainsFunc(r.selector.commands, func(rule commandRule) bool { return !rule.grants && rule.class.ReachesModules() })
}

// KeyPrefixes returns beginnings with which any key may be read and written. For all keys, the empty one is among them.
func (r Rights) KeyPrefixes() (prefixes []string) {
	if r.selector.allKeys {
		return []string{""}
	}
	for _, k := range r.selector.keys {
		if prefix, found := bytes.CutSuffix(k.pattern, []byte("*")); found && k.grants == readAndWrite && !bytes.ContainsAny(prefix, `*?[\`) {
			prefixes = append(prefixes, string(prefix))
		}
	}
	return prefixes
}
