package proxy_test

import "testing"

func TestAPopThatCannotWaitForItsKeysSaysThatItTookNothing(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2), withRelays, withTimeout(modestTimeout))
	f.relays[1].Shun("TRACKING")
	f.dial().ExpectError([]string{"BLPOP", f.keyOn(0, "one"), f.keyOn(1, "other"), "0"}, "is unavailable", "the command was not applied")
}
