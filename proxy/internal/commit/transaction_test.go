package commit

import (
	"strings"
	"testing"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
)

func TestTheGatesRefusalOfALoneCommandSaysThatItWasNotApplied(t *testing.T) {
	t.Parallel()
	x := &Transaction{Cmd: call.New("MSET", "a", "1", "b", "2")}
	reply := x.refusal(&outcome.Failure{Text: "ERR the key is claimed", Effect: outcome.NotApplied})
	if !strings.HasSuffix(string(reply.Raw), "claimed; the command was not applied\r\n") {
		t.Errorf("the reply is %q", reply.Raw)
	}
}
