package listcmd_test

import (
	"testing"
	"time"

	"keyway/backend/internal/commands/commandtest"
	"keyway/backend/internal/commands/listcmd"
	"keyway/backend/internal/types/list"
)

func TestAPushCountsEachElementAndAnIdleCommandIsNotPassedOn(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, listcmd.Table())
	c.Expect("RPUSH c 1 2 3 4 5", ":5", "RPUSH c 1 2 3 4 5")
	c.Expect("LREM c 0 absent", ":0")
	c.Expect("LPUSHX missing a", ":0")
	if changes := c.Keyspace.Changes(); changes != 5 {
		t.Errorf("%d changes are counted", changes)
	}
}

func TestABlockingPopWaitsForAListAndIsPassedOnAsAPlainOne(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, listcmd.Table())
	c.Expect("BLPOP a b 1.5", "")
	if wait := c.Blocked; wait == nil || len(wait.Keys) != 2 || wait.Type != list.Type || wait.Timeout != 1500*time.Millisecond {
		t.Errorf("it waits for %+v", wait)
	}
	c.Expect("RPUSH b x y z", ":3", "RPUSH b x y z")
	c.Expect("BLPOP a b 0", "*2 $1 b $1 x", "LPOP b")
	c.Expect("BRPOPLPUSH b a 0", "$1 z", "LMOVE b a RIGHT LEFT")
	c.Expect("BLMPOP 0 1 b RIGHT COUNT 9", "*2 $1 b *1 $1 y", "RPOP b 9")
}
