package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"keyway/internal/control"
	"keyway/internal/testkit"
)

func (k *keyway) export(form string) (export control.Export) {
	decode(k.t, k.operate("export", "--as", form, "--json"), &export)
	return export
}

// replaceState stops the proxy and leaves its data folder with only this record, if any.
func (k *keyway) replaceState(record string) {
	k.Kill()
	folder := filepath.Join(k.dir, "keyway-data")
	if err := os.RemoveAll(folder); err != nil {
		k.t.Fatal(err)
	}
	if record == "" {
		return
	}
	if err := os.MkdirAll(filepath.Join(folder, "state"), 0o700); err != nil {
		k.t.Fatal(err)
	}
	k.write("keyway-data/state/main.json", record)
}

func TestLostStateIsRecoveredFromAnExport(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, keys := startKeyway(t, setting), taggedKeys("k")
	writeKeys(k.dial(), keys)
	k.operate("shard", "add", "c", testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr)
	record, config := k.operate("export"), k.export("config")
	expectIn(t, strings.Join(config.Notes, "\n"), "which shard owns which partition")
	k.write("present.yaml", config.Text)
	if stored := run(t, k.command("export", "--config", "present.yaml")); stored != record {
		t.Errorf("the stored state is\n%s\nand the running proxy's\n%s", stored, record)
	}

	k.replaceState("")
	expectRefusal(t, k.command("export", "--config", "keyway.yaml"), "no stored state")
	expectRefusal(t, k.command("check", "present.yaml"), "the state is lost", "belong elsewhere")

	k.replaceState(regexp.MustCompile(`"fence": \d+`).ReplaceAllString(record, `"fence": 0`))
	expectRefusal(t, k.command("check", "present.yaml"), "the state's is 0")

	k.replaceState(record)
	expectIn(t, run(t, k.command("check", "present.yaml")), "epoch 2", "no problems found")
	k.start("--config", "keyway.yaml") // It still lists two shards.
	expectKeys(t, k.dial(), keys)
}

func TestAnAdoptedPoolGrowsAndGoesBackToTwemproxy(t *testing.T) {
	t.Parallel()
	for _, distribution := range []string{"ketama", "modula"} {
		t.Run(distribution, func(t *testing.T) {
			t.Parallel()
			var shards []*testkit.Redis
			for range 4 {
				shards = append(shards, testkit.StartRedis(t, "--requirepass", "secret", "--repl-diskless-sync-delay", "0"))
			}
			k, keys := newKeyway(t), taggedKeys("k")
			login := func() *testkit.Conn {
				c := k.dial()
				c.Expect(ok, "AUTH", "secret")
				return c
			}
			file := twemproxyFile(k.address, fmt.Sprintf("  distribution: %s\n  hash: murmur\n  redis_auth: secret\n", distribution), shards[:3])
			twemproxy := runNutcrackerOn(t, file, k.address)
			writeKeys(login(), keys)
			twemproxy.Kill()

			k.start("--config", k.write("keyway.yaml", k.adopt(file).Config))
			if export := k.export("twemproxy"); strings.Contains(export.Text, "secret") || len(export.Notes) != 1 {
				t.Errorf("the admin server gave %+v", export)
			}
			k.operate("shard", "add", "new", shards[3].Addr)
			expectKeys(t, login(), keys)
			expectRefusal(t, k.operator("export", "--as", "twemproxy"), "keyway reshard --strategy "+distribution)

			k.operate("reshard", "--strategy", distribution)
			k.Kill()
			var export control.Export
			output := run(t, k.command("export", "--as", "twemproxy", "--config", "keyway.yaml", "--json"))
			decode(t, output[strings.Index(output, "{\n"):], &export) // A warning that the config lags comes first.
			runNutcrackerOn(t, export.Text, k.address)
			expectKeys(t, login(), keys)
		})
	}
}

func TestExportSaysWhyAPoolCannotBeATwemproxyFile(t *testing.T) {
	t.Parallel()
	const shards = "shards: [{name: a, primary: '127.0.0.1:1'}]"
	for want, pool := range map[string]string{
		"no slot strategy": shards,
		"no xxhash":        "strategy: ketama, hash: xxhash, " + shards,
		"has routes":       "strategy: ketama, routes: [{prefix: q, shard: a}], " + shards,
		"one redis_auth":   "strategy: ketama, password: x, " + shards,
		"embedded":         "strategy: ketama, embedded: 2",
	} {
		k := newKeyway(t)
		expectRefusal(t, k.command(append(k.poolFlags(pool), "export", "--as", "twemproxy")...), want)
	}
}
