package proxy_test

import "testing"

func TestAPopThatCannotWaitForItsKeysSaysThatItTookNothing(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2), withRelays, withTimeout(modestTimeout))
	f.relays[1].Shun("TRACKING")
	f.dial().ExpectError([]string{"BLPOP", f.keyOn(0, "one"), f.keyOn(1, "other"), "0"}, "is unavailable", "the command was not applied")
}

// A null would pass for a timeout, and hide that an element may be gone.
func TestAWaitWhoseLinkBreaksSaysThatItMayHaveTakenSomething(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withShards(1), withRelays)
	c := f.dial()
	c.Send("BLPOP", "queue", "0")
	f.awaitBlocked(0)
	f.relays[0].Down()
	expectError(t, c.Receive(), "shard s0", "may have been applied")
}
