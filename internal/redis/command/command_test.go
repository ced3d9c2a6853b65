package command_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func args(line string) (args [][]byte) {
	args, _ = resp.SplitWords(nil, []byte(line))
	return args
}

func ask(t *testing.T, line string) resp.Value {
	t.Helper()
	return askIn(t, resp.RESP2, line)
}

func askIn(t *testing.T, protocol resp.Protocol, line string) resp.Value {
	t.Helper()
	catalog := command.Catalog{
		Has: func(spec *command.Spec) bool { return !spec.Flags.Has(command.Module) },
		Match: func(pattern, name []byte) bool {
			matched, _ := path.Match(string(pattern), string(name))
			return matched
		},
	}
	spec, err := command.Resolve(args(line))
	if err != nil || !command.Answers(spec) {
		t.Fatalf("the catalog does not take %s: %v", line, err)
	}
	reply, err := resp.Decode(catalog.AppendReply(nil, protocol, spec, args(line)))
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// infos returns a server's COMMAND by name, subcommands too.
func infos(reply resp.Value) map[string]resp.Value {
	const subcommands = 9
	byName := map[string]resp.Value{}
	for _, info := range reply.Elements {
		for _, info := range append(info.Elements[subcommands].Elements, info) {
			byName[info.Elements[0].String()] = info
		}
	}
	return byName
}

func expectSameInfo(t *testing.T, name string, got, want resp.Value) {
	t.Helper()
	if got.Elements == nil {
		t.Errorf("the table lacks %s", name)
		return
	}
	for i, field := range []string{"name", "arity", "flags", "first key", "last key", "key step", "categories", "tips"} {
		if got, want := got.Elements[i].Raw, want.Elements[i].Raw; string(got) != string(want) {
			t.Errorf("%s: %s is %q, want %q", name, field, got, want)
		}
	}
	if got, want := keySpecsOf(got), keySpecsOf(want); !slices.Equal(got, want) {
		t.Errorf("%s: the key specifications are %q, want %q", name, got, want)
	}
}

func TestTheTableSaysWhatRedisSaysOfEveryCommand(t *testing.T) {
	ours, theirs := infos(ask(t, "COMMAND")), infos(testkit.Dial(t, testkit.StartRedis(t).Addr).Do("COMMAND"))
	for name, want := range theirs {
		expectSameInfo(t, name, ours[name], want)
	}
	for name := range ours {
		if _, inRedis := theirs[name]; inRedis == command.Named(name).Flags.Has(command.Newer) {
			t.Errorf("%s has the wrong Newer flag", name)
		}
	}
}

// A later Redis 8 may add commands. Those are routed by what the shards say of them.
func TestTheTableHasEveryDataCommandOfRedis8(t *testing.T) {
	c := testkit.Dial(t, testkit.StartRedis8(t).Addr)
	ours, theirs, docs := infos(ask(t, "COMMAND")), infos(c.Do("COMMAND")), c.Do("COMMAND", "DOCS")
	for name, want := range theirs {
		doc, _ := docs.Field(name)
		since, _ := doc.Field("since")
		group, _ := doc.Field("group")
		if version := since.String(); version >= "7.4" && version < "8.9" && !slices.Contains([]string{"module", "server", "cluster"}, group.String()) {
			expectSameInfo(t, name, ours[name], want)
		}
	}
}

// plainCall returns a call of a command whose keys are always in the same positions.
func plainCall(spec *command.Spec) string {
	operands := strings.Fields("a b c d e f g h i j")[:max(spec.Arity, 2-spec.Arity)-len(strings.Fields(spec.Title()))]
	return spec.Title() + " " + strings.Join(operands, " ")
}

// expectSamePermissions holds a call against the flags that a server gives its keys.
func expectSamePermissions(t *testing.T, c *testkit.Conn, line string) {
	t.Helper()
	needs := map[string]command.Permission{
		"access": command.MayRead, "update": command.MayWrite, "insert": command.MayWrite, "delete": command.MayWrite,
	}
	got, want := map[string]command.Permission{}, map[string]command.Permission{}
	c.SendRaw("COMMAND GETKEYSANDFLAGS " + line + "\r\n")
	keys := c.Receive()
	if ours := ask(t, "COMMAND GETKEYSANDFLAGS "+line); string(ours.Raw) != string(keys.Raw) {
		t.Errorf("%s has the keys %q, want %q", line, ours.Raw, keys.Raw)
	}
	for _, key := range keys.Elements {
		for _, flag := range key.Elements[1].Elements {
			want[key.Elements[0].String()] |= needs[flag.String()]
		}
	}
	if spec, err := command.Resolve(args(line)); err == nil {
		for index, needed := range spec.Permissions(args(line)) {
			got[string(args(line)[index])] |= needed
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s needs %v, want %v", line, got, want)
	}
}

func TestKeysOfNewerCommandsNeedWhatTheyDoInRedis8(t *testing.T) {
	c := testkit.Dial(t, testkit.StartRedis8(t).Addr)
	lines := []string{"MSETEX 2 a 1 b 2", "DELEX a", "DELEX a IFEQ b", "SET a 1 IFEQ b", "SET a 1 IFEQ b GET"}
	for spec := range command.All() {
		if spec.Flags.Has(command.Newer) && !spec.Flags.Has(command.MovableKeys) {
			lines = append(lines, plainCall(spec))
		}
	}
	for _, line := range lines {
		expectSamePermissions(t, c, line)
	}
}

func TestKeysAreFoundWhereRedisFindsThemAndNeedTheSamePermissions(t *testing.T) {
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	lines := []string{
		"EVAL s 2 a b c", "EVAL s 0", "FCALL f 1 a b", "ZUNIONSTORE d 2 a b WEIGHTS 1 2", "ZINTERCARD 2 a b LIMIT 1",
		"BLMPOP 0 2 a b LEFT", "LMPOP 1 a LEFT COUNT 2", "MSET a 1 b 2", "BLPOP a b 0", "BITOP AND d a b",
		"XREAD COUNT 1 BLOCK 0 STREAMS a b 0 0", "XREADGROUP GROUP g c NOACK STREAMS streams >",
		"SORT a BY store LIMIT 0 1 STORE b", "SORT a STORE b GET store STORE c", "SORT a",
		"GEORADIUS a 0 0 1 m COUNT 1 STORE b", "GEORADIUSBYMEMBER a store 1 m STOREDIST b",
		"MIGRATE h 1 a 0 1", `MIGRATE h 1 "" 0 1 AUTH keys KEYS a b`, "OBJECT ENCODING a", "XINFO STREAM a FULL",
		"PING", "NOSUCH a", "GET", "ZUNION 3 a b", "SPUBLISH c m",
		"SET k v", "SET a get", "SET a 1 NX get", "BITFIELD a", "BITFIELD a GET u8 0 OVERFLOW SAT", "BITFIELD a GET u8 0 SET u8 0 1", "BITFIELD a GET u8",
	}
	for spec := range command.All() {
		if spec.HasKeys() && !spec.Flags.Has(command.MovableKeys|command.Newer|command.Module) {
			lines = append(lines, plainCall(spec))
		}
	}
	for _, line := range lines {
		c.SendRaw("COMMAND GETKEYS " + line + "\r\n")
		if got, want := ask(t, "COMMAND GETKEYS "+line).Raw, c.Receive().Raw; string(got) != string(want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
		expectSamePermissions(t, c, line)
	}
}

func TestAClassIsACategoryACommandOrAModulesCommand(t *testing.T) {
	module := &command.Spec{Name: "JSON.GET"}
	for name, want := range map[string][2]*command.Spec{
		"@READ":      {command.Named("get"), command.Named("set")},
		"Config":     {command.Named("config|get"), command.Named("get")},
		"config|get": {command.Named("config|get"), command.Named("config|set")},
		"json.get":   {module, command.Named("get")},
	} {
		if class, ok := command.ClassNamed(name); !ok || !class.Contains(want[0]) || class.Contains(want[1]) {
			t.Errorf("%s should hold %s and not %s", name, want[0].Name, want[1].Name)
		}
	}
	for _, name := range []string{"", "@", "@no.such", "flushal", "config|no.such", "get|a", "a. b"} {
		if _, ok := command.ClassNamed(name); ok {
			t.Errorf("%q names a class", name)
		}
	}
}

func TestAGroupOrConsumerMayBeCalledStreams(t *testing.T) {
	line := args("XREADGROUP GROUP streams block BLOCK 5 STREAMS k >")
	if got := command.Named("xreadgroup").KeyIndexes(nil, line); !slices.Equal(got, []int{7}) || command.StreamOptions(line).Block != 5 {
		t.Errorf("keys at %v, options %+v", got, command.StreamOptions(line))
	}
}

func TestEveryCommandResolvesInAnyCaseAndOnlyByItsName(t *testing.T) {
	for spec := range command.All() {
		for _, title := range []string{spec.Title(), strings.ToLower(spec.Title())} {
			if found, _ := command.Resolve(args(title)); found != spec || command.ByID(spec.ID) != spec {
				t.Errorf("%s resolves to %v", title, found)
			}
		}
	}
	for _, name := range []string{"", "ge", "gett", "g\x05t", "eval\x7fro", "config|get", "other"} {
		if spec := command.Lookup([]byte(name)); spec != nil {
			t.Errorf("%q resolves to %s", name, spec.Name)
		}
	}
}

func TestANameDoesNotEndAtANUL(t *testing.T) {
	for i := range 1 << 14 { // Some of them share a slot with the command.
		for _, line := range []string{`"get\x00%d" k`, `config "get\x00%d" port`} {
			if spec, _ := command.Resolve(args(fmt.Sprintf(line, i))); spec != nil {
				t.Fatalf("%s with %d resolves to %s", line, i, spec.Name)
			}
		}
	}
}

func TestTheCatalogListsAndDescribes(t *testing.T) {
	for line, want := range map[string]string{
		"COMMAND LIST FILTERBY PATTERN getr*":       "*1\r\n$8\r\ngetrange\r\n",
		"COMMAND LIST FILTERBY ACLCAT nosuch":       "*0\r\n",
		"COMMAND LIST x":                            "-ERR syntax error\r\n",
		"COMMAND INFO nosuch bf.add":                "*2\r\n$-1\r\n$-1\r\n",
		"COMMAND DOCS nosuch":                       "*0\r\n",
		"COMMAND GETKEYSANDFLAGS LMOVE a b LEFT UP": "*2\r\n*2\r\n$1\r\na\r\n*3\r\n+RW\r\n+access\r\n+delete\r\n*2\r\n$1\r\nb\r\n*2\r\n+RW\r\n+insert\r\n",
	} {
		if got := string(ask(t, line).Raw); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	count := int(ask(t, "COMMAND COUNT").Int)
	if len(ask(t, "COMMAND").Elements) != count || len(ask(t, "COMMAND DOCS").Elements) != 2*count {
		t.Errorf("COMMAND and COMMAND DOCS do not list %d commands", count)
	}
	if help := ask(t, "OBJECT HELP"); !strings.Contains(string(help.Raw), "+ENCODING <key>\r\n") {
		t.Errorf("got %q", help.Raw)
	}
}

func FuzzKeysLieWithinTheArguments(f *testing.F) {
	for _, seed := range []string{"eval s 9223372036854775807 a", "msetex 2 a 1 b", "xread streams streams a", "sort a limit store", "migrate h 1 '' 0 1 auth2 keys"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if args := args(line); len(args) > 0 {
			if spec, err := command.Resolve(args); err == nil {
				for _, index := range spec.KeyIndexes(nil, args) {
					if index < 1 || index >= len(args) {
						t.Fatalf("a key at %d", index)
					}
				}
			}
		}
	})
}
