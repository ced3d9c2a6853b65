package setcmd_test

import (
	"testing"

	"keyway/backend/internal/commands/commandtest"
	"keyway/backend/internal/commands/setcmd"
)

func TestARandomPopIsPassedOnAsTheRemovalOfItsMember(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, setcmd.Table())
	c.Expect("SADD s a a", ":1", "SADD s a a")
	c.Expect("SADD s a", ":0")
	c.Expect("SPOP s", "$1 a", "SREM s a")
	c.Expect("SPOP s", "$-1")
}

func TestStoringAnEmptyResultDeletesTheDestination(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, setcmd.Table())
	c.Expect("SADD result a", ":1", "SADD result a")
	c.Expect("SINTERSTORE result result missing", ":0", "SINTERSTORE result result missing")
	c.Expect("SINTERSTORE result result missing", ":0")
	if keys := c.DB.Len(); keys != 0 {
		t.Errorf("%d keys are left", keys)
	}
}
