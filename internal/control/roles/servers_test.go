package roles

import (
	"context"
	"testing"

	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// A proxy that takes a shard over closes the connections of earlier terms, and then all
// of them as it changes the server's role. A third proxy may do the same.
func TestAQuestionOutlastsChangesOfRoleButNotAServerThatAlwaysHangsUp(t *testing.T) {
	address := testkit.StartRedis(t).Addr
	rival := testkit.Dial(t, address)
	for closings, wantAnswer := range map[int]bool{0: true, 1: true, 2: true, 4: true, 100: false} {
		dials, s := 0, &servers{rescues: new(rescues)}
		s.Dial = func(ctx context.Context, address string) (*resp.Client, error) {
			client, err := resp.Dial(ctx, "tcp", address)
			if dials++; err == nil && dials <= closings {
				_, err = client.Do("PING")
				rival.Do("CLIENT", "KILL", "TYPE", "normal")
			}
			return client, err
		}
		if report := s.ask(t.Context(), address, testkit.Patience); report.Answered() != wantAnswer {
			t.Errorf("with %d connections closed, the problem after %d is: %v", closings, dials, report.Problem)
		}
		s.Close()
	}
}

// A server remembers only one earlier history, so a second promotion would hide whose writes it has.
func TestAReplicaThatARivalHasPromotedSinceTheSurveyIsNotDetached(t *testing.T) {
	address := testkit.StartRedis(t).Addr
	c := &change{servers: &servers{rescues: new(rescues), timeout: testkit.Patience}}
	c.Dial = func(ctx context.Context, address string) (*resp.Client, error) { return resp.Dial(ctx, "tcp", address) }
	defer c.Close()
	c.Replicas = []state.Replica{{Address: address, State: state.Attached}}
	c.Reports = []failover.Report{{Follows: "the primary:1"}}
	if c.detach(t.Context()); !c.Reports[0].Answered() || c.Reports[0].Follows != "" {
		t.Errorf("it reports %+v", c.Reports[0])
	}
}
