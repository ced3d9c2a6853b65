package call

import (
	"strings"

	"keyway/internal/redis/command"
)

// The commands that the proxy treats by themselves in more than one place.
var (
	Exec   = command.Named("exec")
	Multi  = command.Named("multi")
	Select = command.Named("select")
	Get    = command.Named("get")
	Move   = command.Named("move")
	Copy   = command.Named("copy")
	Scan   = command.Named("scan")
	SwapDB = command.Named("swapdb")

	DestroyGroup = command.Named("xgroup|destroy")
)

// Trait is something that holds for every call of a command in the table.
type Trait uint16

// The traits.
const (
	// Scripting commands run or compile Lua.
	Scripting Trait = 1 << iota
	RunsScript
	ByDigest
	CallsFunction
	// CoversKeyspace commands read or write all keys at one instant.
	CoversKeyspace
	// RunsTransaction is EXEC's.
	RunsTransaction
	// ControlsTransaction commands run at once between MULTI and EXEC.
	ControlsTransaction
	// SetsUp commands are about their connection or transaction.
	SetsUp
	// Subscribes commands begin or end subscriptions.
	Subscribes
	// AllowedWhileSubscribed commands are those that RESP2 then takes.
	AllowedWhileSubscribed
	WaitsForReplicas
	Sorts
)

var traits = func() []Trait {
	table := make([]Trait, command.Count())
	for spec := range command.All() {
		name, scripting := spec.Name, spec.Group == "scripting"
		subscribes, ends := strings.HasSuffix(name, "subscribe"), name == "quit" || name == "reset"
		for trait, holds := range map[Trait]bool{
			Scripting:              scripting,
			RunsScript:             scripting && spec.HasKeys(),
			ByDigest:               strings.HasPrefix(name, "evalsha"),
			CallsFunction:          strings.HasPrefix(name, "fcall"),
			CoversKeyspace:         spec.Route == command.RouteEveryShard && spec.Flags.Has(command.Write|command.ReadOnly) && !scripting && name != "scan",
			RunsTransaction:        spec == Exec,
			ControlsTransaction:    spec.Route == command.RouteTransaction && name != "unwatch" || ends,
			SetsUp:                 spec.Route == command.RouteTransaction || spec.Group == "connection" && !spec.Flags.Has(command.Admin) || strings.HasSuffix(name, "unsubscribe"),
			Subscribes:             subscribes,
			AllowedWhileSubscribed: subscribes || ends || name == "ping",
			Sorts:                  name == "sort" || name == "sort_ro",
			WaitsForReplicas:       name == "wait" || name == "waitaof",
		} {
			if holds {
				table[spec.ID] |= trait
			}
		}
	}
	return table
}()

// Has reports whether a command has any of some traits.
func Has(spec *command.Spec, wanted Trait) bool { return traits[spec.ID]&wanted != 0 }

// MayWrite reports whether a command's failure must say if it was applied.
func MayWrite(spec *command.Spec) bool {
	return spec.Flags.Has(command.Write) || !spec.Flags.Has(command.ReadOnly) &&
		(spec.HasKeys() || spec.Route == command.RouteTransaction || spec.Route == command.RoutePubSub)
}

// HidesKeys reports whether a command is a module's whose keys only a shard can find.
func HidesKeys(spec *command.Spec) bool {
	return spec.ID == command.Other && spec.Flags.Has(command.MovableKeys)
}

// IsOpaque reports whether a command runs a script or a module's code, which the table says nothing about.
func IsOpaque(spec *command.Spec) bool { return spec.ID == command.Other || Has(spec, RunsScript) }

// WaitsByDesign reports whether a command's latency says nothing about the pool.
func WaitsByDesign(spec *command.Spec) bool {
	return spec.Flags.Has(command.Blocking) || Has(spec, WaitsForReplicas)
}
