// Package command is the one table of Redis commands: what each is called, how
// many arguments it takes, where its keys are and how the proxy routes it. The
// proxy, the store, COMMAND and docs/commands.md all read it.
package command

import "strings"

// ID numbers the commands from 0 to [Count], for tables indexed by command. It
// may differ between releases.
type ID uint16

// Other stands for every command outside the table.
const Other ID = 0

// Spec describes a command. It is shared and must not be changed.
type Spec struct {
	ID ID
	// Name is in lower case; a subcommand's is "config|get".
	Name string
	// Group is the family, as COMMAND DOCS names it.
	Group string
	// Arity is the number of arguments with the name, or minus the least number.
	Arity      int
	Flags      Flags
	Categories Categories
	Route      Route
	Merge      Merge

	// FirstKey, LastKey and KeyStep place the keys that are always in the same
	// positions. A negative LastKey counts from the end.
	FirstKey, LastKey, KeyStep int

	Parent      *Spec
	Subcommands []*Spec

	keys      []keySpec
	singleKey bool
}

// SingleKey reports whether the command's one key is its first argument.
func (s *Spec) SingleKey() bool { return s.singleKey }

// HasKeys reports whether the command can name keys.
func (s *Spec) HasKeys() bool { return len(s.keys) > 0 && s.keys[0].access != notKey }

// Title is the name as a person writes it, such as "CONFIG GET".
func (s *Spec) Title() string { return strings.ToUpper(strings.ReplaceAll(s.Name, "|", " ")) }

// Accepts reports whether count arguments, the name among them, fit the arity.
func (s *Spec) Accepts(count int) bool { return count == s.Arity || s.Arity < 0 && count >= -s.Arity }

// Route says which way a command takes through the proxy.
type Route uint8

// The routes.
const (
	// RouteKeys goes to the shard of the command's keys, or to any without them.
	RouteKeys Route = iota
	// RouteFanOut is split by key, and the replies are merged.
	RouteFanOut
	// RouteBlocking may wait, so it takes a link of its own.
	RouteBlocking
	// RouteEveryShard concerns the pool as a whole.
	RouteEveryShard
	RouteTransaction
	RoutePubSub
	// RouteLocal is answered by the proxy.
	RouteLocal
	// RouteRefused would damage a shard, or means nothing for a pool.
	RouteRefused
)

// Merge says how the replies to a fan-out become one.
type Merge uint8

// The merge rules.
const (
	MergeNone Merge = iota
	// MergeArray puts the elements back in the order of the keys.
	MergeArray
	MergeOK
	MergeSum
)
