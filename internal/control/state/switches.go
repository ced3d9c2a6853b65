package state

import (
	"slices"

	"keyway/conf"
	"keyway/hotkey"
)

// Switches are the settings that change at run time, on every proxy at once.
type Switches struct {
	// HotKeyMode overrides the config's unless it is nil.
	HotKeyMode *hotkey.Mode `json:"hotkey_mode,omitempty"`
	PinnedKeys []hotkey.ID  `json:"pinned_keys,omitempty"`
	// FailoverFrozen keeps the proxies from changing any server's role unasked.
	FailoverFrozen bool `json:"failover_frozen,omitempty"`
	// Limits hold beside the config's, and override those of the same name. Some may have ended.
	Limits []conf.Limit `json:"limits,omitempty"`
	// Tuning is what clients have set with CONFIG SET.
	Tuning Tuning `json:"tuning,omitempty"`
}

func (s Switches) clone() Switches {
	s.PinnedKeys, s.Limits = slices.Clone(s.PinnedKeys), slices.Clone(s.Limits)
	return s
}
