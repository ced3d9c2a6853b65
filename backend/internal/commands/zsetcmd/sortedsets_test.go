package zsetcmd_test

import (
	"testing"

	"keyway/backend/internal/commands/commandtest"
	"keyway/backend/internal/commands/zsetcmd"
	"keyway/backend/internal/types/zset"
)

func TestABadScoreAnywhereAddsNothing(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, zsetcmd.Table())
	c.Expect("ZADD z 1 a x b", "-ERR value is not a valid float")
	c.Expect("GEOADD z 13 52 a 200 0 b", "-ERR invalid longitude,latitude pair 200.000000,0.000000")
	c.Expect("ZCARD z", ":0")
}

func TestABlockingPopWaitsForASortedSetAndIsPassedOnAsAPlainOne(t *testing.T) {
	t.Parallel()
	c := commandtest.New(t, zsetcmd.Table())
	c.Expect("BZPOPMIN z 0", "")
	if wait := c.Blocked; wait == nil || wait.Type != zset.Type || wait.Timeout != 0 {
		t.Errorf("it waits for %+v", wait)
	}
	c.Expect("ZADD z 1 a 2 b", ":2", "ZADD z 1 a 2 b")
	c.Expect("ZADD z GT 0 a", ":0")
	c.Expect("BZPOPMAX z 0", "*3 $1 z $1 b $1 2", "ZPOPMAX z")
	c.Expect("BZMPOP 0 1 z MIN COUNT 9", "*2 $1 z *1 *2 $1 a $1 1", "ZPOPMIN z 1")
}
