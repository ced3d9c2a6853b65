package backup

import (
	"context"
	"testing"

	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
)

func TestHeadroomIsTakenBackUnlessAnOperatorHasSetTheLimit(t *testing.T) {
	t.Parallel()
	const original, operators = "10000000", "20000000"
	p := &Pool{NoteSettings: func(context.Context, ...state.Setting) error { return nil }}
	var shards []*testkit.Conn
	for range 2 {
		server := testkit.StartRedis(t, "--maxmemory", original)
		p.Shards, shards = append(p.Shards, transfer.Server{Address: server.Addr}), append(shards, testkit.Dial(t, server.Addr))
	}
	expectLimits := func(limits ...string) {
		t.Helper()
		for i, want := range limits {
			if got := shards[i].Do("CONFIG", "GET", "maxmemory").At(1).String(); got != want {
				t.Errorf("shard %d has the limit %s, and not %s", i, got, want)
			}
		}
	}
	err := p.withHeadroom(t.Context(), func() error {
		expectLimits("44554432", "44554432")
		return shards[1].Do("CONFIG", "SET", "maxmemory", operators).Err()
	})
	if err != nil {
		t.Fatal(err)
	}
	expectLimits(original, operators)
}
