package blocking

import (
	"time"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Census counts blocked commands, and the keys that they wait for. The zero value is empty.
type Census struct {
	Commands, WithTimeout int
	// KeysOfGroups are those whose deletion would end a wait too.
	KeysOfGroups int

	hasGroup map[keyID]bool
}

// Keys counts each key once, however many wait for it.
func (c *Census) Keys() int { return len(c.hasGroup) }

// Add counts a task that is blocked.
func (c *Census) Add(t *task.Task) {
	c.Commands++
	if hasTimeout(t.Cmd) {
		c.WithTimeout++
	}
	if c.hasGroup == nil {
		c.hasGroup = map[keyID]bool{}
	}
	for _, each := range wantsOf(t, t.Cmd) {
		if c.hasGroup[each.keyID] {
			continue
		}
		if c.hasGroup[each.keyID] = each.kind == readsGroup; each.kind == readsGroup {
			c.KeysOfGroups++
		}
	}
}

// hasTimeout is false of a module's command, since nobody knows where its timeout is.
func hasTimeout(cmd *call.Call) bool {
	index := cmd.TimeoutIndex()
	return index > 0 && parseTimeout(cmd.Args[index], time.Millisecond) != pool.Forever
}
