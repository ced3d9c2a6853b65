package outcome_test

import (
	"io"
	"testing"

	"keyway/proxy/internal/outcome"
)

func TestAReplyThatCopiesAFailuresTextIsNoFailure(t *testing.T) {
	t.Parallel()
	failed := outcome.Unavailable("a", io.EOF, outcome.MaybeApplied)
	if f := failed.Decode().Reply().Failure; !f.Unanswered() || !f.MayHaveApplied() || !f.Because(io.EOF) {
		t.Errorf("the failure has become %+v", f)
	}
	if f := outcome.Of(failed.Raw).Failure; f.Unanswered() || f.MayHaveApplied() || f.Redirect() != nil {
		t.Errorf("its text has passed for %+v", f)
	}
}

func TestAWriteOnSeveralShardsSaysOnceWhatMayHaveBeenApplied(t *testing.T) {
	t.Parallel()
	const text = "-ERR shard a is unavailable: EOF; the command "
	unsent, lost := outcome.Unavailable("a", io.EOF, outcome.NotApplied).Decode(), outcome.Unavailable("a", io.EOF, outcome.MaybeApplied).Decode()
	ok, refused := outcome.OK.Decode(), outcome.Errorf("OOM full").Decode()
	for _, each := range []struct {
		replies outcome.Values
		want    string
	}{
		{outcome.Values{ok, ok}, "+OK"},
		{outcome.Values{unsent, unsent}, text + "was not applied"},
		{outcome.Values{ok, unsent}, text + "may have been applied in part"},
		{outcome.Values{lost, unsent}, text + "may have been applied in part"},
		{outcome.Values{refused, ok}, "-OOM full; the command may have been applied in part"},
	} {
		if got := each.replies.MergeChanges().Raw; string(got) != each.want+"\r\n" {
			t.Errorf("got %q, want %q", got, each.want)
		}
	}
}
