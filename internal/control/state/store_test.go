package state_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
	"keyway/router"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newPool has the shards a, b and c, at a:1, b:1 and c:1.
func newPool(name string, routing router.Spec) conf.Pool {
	pool := conf.Pool{Name: name, Routing: routing}
	for _, shard := range []string{"a", "b", "c"} {
		pool.Shards = append(pool.Shards, conf.Shard{Name: shard, Primary: conf.Address{Network: conf.TCP, Addr: shard + ":1"}})
		pool.Routing.Shards = append(pool.Routing.Shards, router.Shard{Name: shard})
	}
	return pool
}

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func open(dir string) (*state.Store, error) {
	return state.Open(&conf.Config{DataDir: dir}, nil, quiet())
}

// start does what a proxy does with its state in one run.
func start(dir string, pool conf.Pool) (*router.Placement, error) {
	record, err := startAnd(dir, pool, unchanged)
	return record.Placement, err
}

func startAnd(dir string, config conf.Pool, change func(*state.Record) error) (state.Record, error) {
	store := must(open(dir))
	defer store.Close()
	pool, err := store.Join(context.Background(), config, state.Member{ID: "self"})
	if err != nil {
		return state.Record{}, err
	}
	return pool.Update(context.Background(), change)
}

func owners(placement *router.Placement) string {
	var names strings.Builder
	for i := range 64 {
		names.WriteString(placement.Locate(fmt.Appendf(nil, "%c:%d", 'a'+i%26, i*37)).Shard)
	}
	return names.String()
}

func expectError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}

func TestHarmlessEditsKeepEveryOwner(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "yet")
	pool := newPool("main", router.Spec{Routes: []router.Route{{Prefix: "a", Shard: "a"}, {Prefix: "b", Shard: "a"}}})
	first := must(start(dir, pool))

	slices.Reverse(pool.Shards)
	slices.Reverse(pool.Routing.Shards)
	slices.Reverse(pool.Routing.Routes)
	pool.Shards[0].Primary.Addr = "elsewhere:1"
	pool.Routing.Hash, pool.Routing.HashTag, pool.Routing.Shards[0].Weight = router.CRC16, "{}", 1
	if second := must(start(dir, pool)); !reflect.DeepEqual(second, first) {
		t.Errorf("owners went from %s to %s", owners(first), owners(second))
	}

	pool.Shards[0].Primary.Addr, pool.Shards[1].Primary.Addr = "c:1", "elsewhere:1"
	_, err := start(dir, pool)
	expectError(t, err, `shard "b" is now at elsewhere:1, which holds the keys of shard "c"`)
}

func TestAnEditThatWouldRemapKeysIsRefusedUntilTheStateIsDeleted(t *testing.T) {
	modulo := func() conf.Pool {
		return newPool("main", router.Spec{Strategy: router.Modulo, Routes: []router.Route{{Prefix: "x", Shard: "a"}}})
	}
	ranges := func() conf.Pool {
		return newPool("main", router.Spec{Strategy: router.Range, Ranges: []router.Interval{{Shard: "a"}, {From: "m", Shard: "b"}}})
	}
	for want, c := range map[string]struct {
		pool func() conf.Pool
		edit func(*conf.Pool)
	}{
		`shard "d" (of weight 1) was added`:   {modulo, func(p *conf.Pool) { p.Routing.Shards = append(p.Routing.Shards, router.Shard{Name: "d"}) }},
		`shard "c" (of weight 1) was removed`: {modulo, func(p *conf.Pool) { p.Routing.Shards = p.Routing.Shards[:2] }},
		`shard "z" (of weight 1) was added`:   {modulo, func(p *conf.Pool) { p.Routing.Shards[1].Name, p.Shards[1].Name = "z", "z" }},
		`is now of weight 2`:                  {modulo, func(p *conf.Pool) { p.Routing.Shards[1].Weight = 2 }},
		`strategy was modulo and is now jump`: {modulo, func(p *conf.Pool) { p.Routing.Strategy = router.Jump }},
		`hash was xxhash and is now md5`:      {modulo, func(p *conf.Pool) { p.Routing.Hash = router.MD5 }},
		`hash_tag was "{}" and is now "<>"`:   {modulo, func(p *conf.Pool) { p.Routing.HashTag = "<>" }},
		`partitions was 1024 and is now 64`:   {modulo, func(p *conf.Pool) { p.Routing.Partitions = 64 }},
		`numeric_id was false`:                {modulo, func(p *conf.Pool) { p.Routing.NumericID = true }},
		`"x" (to shard "a") was removed`:      {modulo, func(p *conf.Pool) { p.Routing.Routes = nil }},
		`is now to pool "a"`:                  {modulo, func(p *conf.Pool) { p.Routing.Routes[0] = router.Route{Prefix: "x", Pool: "a"} }},
		`from "n" (on shard "b") was added`:   {ranges, func(p *conf.Pool) { p.Routing.Ranges[1].From = "n" }},
		`is now on shard "c"`:                 {ranges, func(p *conf.Pool) { p.Routing.Ranges[1].Shard = "c" }},
		`shard "a" is now at b:1`: {modulo, func(p *conf.Pool) {
			p.Shards[0].Primary, p.Shards[1].Primary = p.Shards[1].Primary, p.Shards[0].Primary
		}},
	} {
		dir, edited := t.TempDir(), c.pool()
		path := filepath.Join(dir, "state", "main.json")
		must(start(dir, c.pool()))
		c.edit(&edited)
		_, err := start(dir, edited)
		expectError(t, err, `pool "main"`, want, "Restore the config")
		must(start(dir, c.pool()))
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		must(start(dir, edited))
	}
}

func TestEmbeddedShardsMaySwapAddresses(t *testing.T) {
	dir, pool := t.TempDir(), newPool("main", router.Spec{})
	pool.Embedded = true
	must(start(dir, pool))
	pool.Shards[0].Primary, pool.Shards[1].Primary = pool.Shards[1].Primary, pool.Shards[0].Primary
	if _, err := start(dir, pool); err != nil {
		t.Error(err)
	}
}

func TestEachNativePoolHasOneFileAndATwemproxyPoolNone(t *testing.T) {
	dir, twemproxy := t.TempDir(), newPool("t", router.Spec{Strategy: router.Ketama, Twemproxy: true})
	twemproxy.Twemproxy = true
	must(state.ReadStored(t.Context(), &conf.Config{DataDir: dir}, twemproxy, quiet()))
	must(start(dir, newPool("../up", router.Spec{})))
	if files := must(os.ReadDir(filepath.Join(dir, "state"))); len(files) != 1 || files[0].Name() != "..%2Fup.json" {
		t.Errorf("files: %v", files)
	}
}

func TestAnUnreadableFileIsExplainedAndLeftAlone(t *testing.T) {
	dir, pool := t.TempDir(), newPool("main", router.Spec{})
	path := filepath.Join(dir, "state", "main.json")
	must(start(dir, pool))
	good := string(must(os.ReadFile(path)))
	for text, want := range map[string]string{
		"":                 "corrupt",
		"{}":               "corrupt",
		good[:len(good)/2]: "corrupt",
		good + "x":         "corrupt",
		strings.Replace(good, "0*5462", "0*5461", 1): "only 16383",
		`{"version": 5, "placement": "new"}`:         "newer keyway",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := start(dir, pool)
		expectError(t, err, path, want)
		if !bytes.Equal(must(os.ReadFile(path)), []byte(text)) {
			t.Errorf("%q was overwritten", text)
		}
	}
}

func TestAFolderHasOneUserAndAChildDoesNotInheritIt(t *testing.T) {
	dir := t.TempDir()
	store := must(open(dir))
	_, err := open(dir)
	expectError(t, err, "another keyway", dir, "--data-dir")

	child := testkit.Start(t, exec.Command("sleep", "600"))
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", child.Process.Pid)) // Linux only.
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir) {
			t.Errorf("the child holds %s", target)
		}
	}
	if err := store.Close(); err != nil {
		t.Fatal(err)
	}
	_, err = store.Join(t.Context(), newPool("main", router.Spec{}), state.Member{})
	expectError(t, err, "closed")
	must(start(dir, newPool("main", router.Spec{})))
}

// The files in testdata/v3 stand for users' data. Never write them again.
func TestFormatVersion3OpensWithTheSameOwners(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v3")); err != nil {
		t.Fatal(err)
	}
	var want map[string]string
	if err := json.Unmarshal(must(os.ReadFile("testdata/v3/owners.json")), &want); err != nil {
		t.Fatal(err)
	}
	for name, routing := range map[string]router.Spec{
		"slot":   {Routes: []router.Route{{Prefix: "d:", Shard: "a"}, {Prefix: "\xff", Pool: "jump"}}},
		"modulo": {Strategy: router.Modulo, NumericID: true, Partitions: 16},
		"jump":   {Strategy: router.Jump},
		"ketama": {Strategy: router.Ketama},
		"range":  {Strategy: router.Range, Ranges: []router.Interval{{Shard: "c"}, {From: "h", Shard: "a"}, {From: "q", Shard: "b"}}},
	} {
		pool := newPool(name, routing)
		slices.Reverse(pool.Routing.Shards) // A fresh seed would keep this order.
		placement := must(start(dir, pool))
		if got := owners(placement); got != want[name] || placement.Shards()[0] != "a" {
			t.Errorf("%s: owners %s among %v, want %s", name, got, placement.Shards(), want[name])
		}
	}
}

// The pool main in testdata/v3 has failed over.
func TestFormatVersion3IsUpgradedWithNothingLost(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v3")); err != nil {
		t.Fatal(err)
	}
	pool := newPool("main", router.Spec{})
	for i := range pool.Shards {
		pool.Shards[i].Primary.Addr = fmt.Sprint("127.0.0.1:", 7101+i)
	}
	record := must(startAnd(dir, pool, unchanged))
	if record.Outdated() {
		t.Error("a proxy that works alone has kept the old format")
	}
	if want := (state.Identity{Name: "main"}); record.Identity != want {
		t.Errorf("its identity is %+v", record.Identity)
	}
	record.Version, record.Serial, record.Identity = 3, record.Serial-1, state.Identity{}
	got, want := must(json.MarshalIndent(record, "", "  ")), must(os.ReadFile("testdata/v3/state/main.json"))
	if !bytes.Equal(got, bytes.TrimSpace(want)) {
		t.Errorf("the record has become %s", got)
	}
}

func TestAFolderThatIsDeletedUnderItsProxyIsMadeAgainUnlessAnotherHasTakenIt(t *testing.T) {
	dir, config := filepath.Join(t.TempDir(), "data"), newPool("main", router.Spec{})
	store := must(open(dir))
	defer store.Close()
	pool := must(store.Join(t.Context(), config, state.Member{ID: "self"}))
	raiseFenceWithout := func(path string) error {
		if err := os.RemoveAll(path); err != nil {
			t.Fatal(err)
		}
		_, err := pool.Update(t.Context(), func(r *state.Record) error { r.Fence++; return nil })
		return err
	}
	for i, path := range []string{filepath.Join(dir, "state"), dir} {
		if err := raiseFenceWithout(path); err != nil {
			t.Fatal(err)
		}
		if stored := must(state.ReadStored(t.Context(), &conf.Config{DataDir: dir}, config, quiet())); stored.Fence != uint64(i+1) {
			t.Errorf("without %s, the stored fence is %d", path, stored.Fence)
		}
		_, err := open(dir)
		expectError(t, err, "another keyway")
	}

	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	defer must(open(dir)).Close()
	expectError(t, raiseFenceWithout(filepath.Join(dir, "state")), "another keyway")
}
