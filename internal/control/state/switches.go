package state

import (
	"slices"

	"keyway/hotkey"
)

// Switches are the settings that change at run time, on every proxy at once.
type Switches struct {
	// HotKeyMode overrides the config's unless it is nil.
	HotKeyMode *hotkey.Mode `json:"hotkey_mode,omitempty"`
	PinnedKeys []hotkey.ID  `json:"pinned_keys,omitempty"`
	// FailoverFrozen keeps the proxies from changing any server's role unasked.
	FailoverFrozen bool `json:"failover_frozen,omitempty"`
}

func (s Switches) clone() Switches {
	s.PinnedKeys = slices.Clone(s.PinnedKeys)
	return s
}
