package effects_test

import (
	"bytes"
	"testing"

	"keyway/backend/internal/effects"
	"keyway/internal/redis/command"
	"keyway/internal/redis/script"
	"keyway/internal/testkit/storetest"
)

func TestATransactionsEffectsLeaveAsOneUnitForTheTargetsThatAreNotMuted(t *testing.T) {
	t.Parallel()
	var file, replicas []byte
	r := effects.Recorder{Targets: script.ToAll, Emit: func(unit *effects.Unit) {
		unit.Emit(script.ToFile, new(effects.Selection), func(data []byte) { file = append(file, data...) })
		unit.Emit(script.ToReplicas, new(effects.Selection), func(data []byte) { replicas = append(replicas, data...) })
	}}
	run := func(line string, body func()) {
		args := bytes.Fields([]byte(line))
		r.Begin()
		body()
		r.End(0, command.Named(string(args[0])), args, nil)
	}
	run("exec", func() {
		run("del absent", func() {})
		run("del a", r.NoteChange)
		r.Muted = script.ToReplicas
		run("del b", r.NoteChange)
		if file != nil {
			t.Errorf("%q has left before the end", file)
		}
	})
	if want := storetest.Encode("SELECT 0", "MULTI", "del a", "del b", "EXEC"); string(file) != want {
		t.Errorf("the file has %q", file)
	}
	if want := storetest.Encode("SELECT 0", "del a"); string(replicas) != want {
		t.Errorf("the replicas have %q", replicas)
	}
}
