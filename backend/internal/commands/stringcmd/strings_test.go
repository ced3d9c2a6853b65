package stringcmd_test

import (
	"fmt"
	"testing"

	"keyway/backend/internal/commands/commandtest"
	"keyway/backend/internal/commands/stringcmd"
)

func TestWhatDependsOnTheTimeOrOnRoundingIsPassedOnAsItsOutcome(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, stringcmd.Table())
	c.Expect("SET k 1 EX 2", "+OK", fmt.Sprint("SET k 1 PXAT ", commandtest.NowMillis+2000))
	c.Expect("INCRBYFLOAT k 0.5", "$3 1.5", "SET k 1.5 KEEPTTL")
	c.Expect("GETEX k PERSIST", "$3 1.5", "PERSIST k")
	c.Expect("GETEX k PERSIST", "$3 1.5")
	c.Expect("GETEX k PXAT 1", "$3 1.5", "DEL k")
}

func TestAStringCannotGrowPastItsLimit(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, stringcmd.Table())
	c.Settings.MaxStringBytes = 4
	c.Expect("APPEND k abcd", ":4", "APPEND k abcd")
	c.Expect("APPEND k e", "-ERR string exceeds maximum allowed size (proto-max-bulk-len)")
	c.Expect("SETBIT k 32 1", "-ERR bit offset is not an integer or out of range")
}
