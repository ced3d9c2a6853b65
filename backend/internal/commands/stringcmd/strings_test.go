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

func TestWhatRedis72LacksIsPassedOnInCommandsThatItHas(t *testing.T) {
	t.Parallel()
	c, until := commandtest.New(t, stringcmd.Table()), fmt.Sprint(" PXAT ", commandtest.NowMillis+2000)
	c.Expect("MSETEX 2 a 1 b 3 NX EX 2", ":1", "MULTI", "SET a 1"+until, "SET b 3"+until, "EXEC")
	c.Expect("MSETEX 2 a 1 c 3 XX", ":0")
	c.Expect("SET a 5 IFEQ 1 KEEPTTL", "+OK", "SET a 5 KEEPTTL")
	c.Expect("SET a 6 IFEQ 1", "$-1")
	c.Expect("SET a 6 IFDEQ short GET", "-ERR must be exactly 16 hexadecimal characters")
	c.Expect("INCREX a BYINT 9 UBOUND 7 SATURATE PERSIST", "*2 :7 :2", "SET a 7")
	c.Expect("INCREX a UBOUND 7", "*2 :7 :0")
	c.Expect("BITOP ANDOR c a b", ":1", "SET c 3")
	c.Expect("BITOP ONE c missing", ":0", "DEL c")
	c.Expect("INCREX a PXAT 1", "*2 :8 :1", "DEL a")
	c.Expect("DELEX b IFNE 1", ":1", "DEL b")
}

func TestAStringCannotGrowPastItsLimit(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, stringcmd.Table())
	c.Settings.MaxStringBytes = 4
	c.Expect("APPEND k abcd", ":4", "APPEND k abcd")
	c.Expect("APPEND k e", "-ERR string exceeds maximum allowed size (proto-max-bulk-len)")
	c.Expect("SETBIT k 32 1", "-ERR bit offset is not an integer or out of range")
}
