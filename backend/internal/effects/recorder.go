package effects

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/script"
)

// Recorder gathers the effects of the running command, with those of the commands that
// it runs in turn, into one [Unit]. Transactions and scripts have no effects of their own.
type Recorder struct {
	// Targets is the destinations that exist. With none, nothing is encoded.
	Targets Targets
	// Muted is those that the running script has turned off.
	Muted Targets
	// Emit is given each unit once it is complete.
	Emit func(*Unit)

	unit Unit
	// depth counts the commands that are running, one inside the other.
	depth int
	// hasChanged and isReplaced describe the innermost of them.
	hasChanged, isReplaced bool
}

// MayWrite also covers the commands that can have an effect without the Write flag.
func MayWrite(spec *command.Spec) bool {
	if spec.Flags.Has(command.Write) {
		return true
	}
	switch spec.Name {
	case "eval", "evalsha", "fcall", "publish", "spublish", "pfcount":
		return true
	}
	return false
}

// Begin comes before each command.
func (r *Recorder) Begin() {
	r.depth++
	r.hasChanged, r.isReplaced = false, false
}

// NoteChange says that the running command has changed something.
func (r *Recorder) NoteChange() { r.hasChanged = true }

// Replace keeps the running command from being passed on as it came.
func (r *Recorder) Replace() { r.isReplaced = true }

// Add records a command as an effect of the running one.
func (r *Recorder) Add(db int, targets Targets, name []byte, args [][]byte) {
	if targets &= r.Targets &^ r.Muted; targets != 0 {
		r.unit.add(db, targets, name, args)
	}
}

// AddUnasked records a change that no command has asked for, such as an expiry.
func (r *Recorder) AddUnasked(db int, name string, args ...[]byte) {
	if r.Targets == 0 {
		return
	}
	if r.unit.add(db, r.Targets, []byte(name), args); r.depth == 0 {
		r.Flush()
	}
}

// End comes after each command, and records it if it has changed something.
func (r *Recorder) End(db int, spec *command.Spec, args [][]byte, err error) {
	if r.depth--; r.Targets == 0 {
		return
	}
	if r.hasChanged && !r.isReplaced && err == nil && MayWrite(spec) {
		r.Add(db, script.ToAll, args[0], args[1:])
	}
	if r.hasChanged = false; r.depth == 0 && len(r.unit.commands) > 0 {
		r.Flush()
	}
}

// Flush ends the unit, even in the middle of a transaction.
func (r *Recorder) Flush() {
	r.Emit(&r.unit)
	r.unit.reset()
}
