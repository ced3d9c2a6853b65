package scripts

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"keyway/internal/redis/command"
	"keyway/internal/redis/script"
	"keyway/internal/redis/script/reach"
	"keyway/proxy/internal/call"
	"keyway/router"
)

// maxInlineBytes is the largest source that is analysed on a loop.
const maxInlineBytes = 1 << 10

// code is a script, or one function of a library.
type code struct {
	source string
	// name is a script's digest or a function's name. library and flags are a function's.
	name, library string
	flags         []string
	// isQueued marks a function that a transaction loads, and that no shard has yet.
	isQueued bool

	analysing sync.Once
	analysis  atomic.Pointer[analysis]
	isShelved atomic.Bool
	// strayedUnder has the pool's routes at the time when it came upon a foreign key after a write.
	strayedUnder atomic.Pointer[[]router.Route]
	checked      checkedForms
}

type analysis struct {
	reach.Reach
	coversKeyspace bool
	onlyDeclared   bool
}

func (c *code) function() string {
	if c.library == "" {
		return ""
	}
	return c.name
}

func (c *code) analyse() *analysis {
	c.analysing.Do(func() {
		a := &analysis{Reach: reach.Of(script.Body(c.source), c.function())}
		if strings.Contains(c.source, hiddenPrefix) { // It could get at the check's own variables.
			a.Opaque = true
		}
		a.coversKeyspace = slices.ContainsFunc(a.Commands, func(each reach.Command) bool { return coversKeyspace(each.Spec) })
		a.onlyDeclared = a.OnlyDeclared() && !a.coversKeyspace
		c.analysis.Store(a)
	})
	return c.analysis.Load()
}

// analysedAtOnce is nil for a long source that nobody has analysed yet.
func (c *code) analysedAtOnce() *analysis {
	if a := c.analysis.Load(); a != nil || len(c.source) > maxInlineBytes {
		return a
	}
	return c.analyse()
}

func coversKeyspace(spec *command.Spec) bool {
	return call.Has(spec, call.CoversKeyspace) || spec == call.Scan
}
