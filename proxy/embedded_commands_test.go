package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	. "keyway/internal/testkit/proxytest"
)

// nonsenseCall has enough arguments for a command. They are wrong for any that would wait, or do harm.
func nonsenseCall(spec *command.Spec) []string {
	call := Words(spec.Title())
	return append(call, slices.Repeat([]string{"a"}, max(spec.Arity, 1-spec.Arity)-len(call))...)
}

func TestEveryListedCommandIsKnownOnEmbeddedShards(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	listed := Texts(f.Dial().Do("COMMAND", "LIST"))
	for spec := range command.All() {
		// What is left is in docs/commands.md.
		if spec.Subcommands != nil || !slices.Contains(listed, spec.Name) && (spec.Route == command.RouteRefused || spec.Flags.Has(command.Unlisted)) {
			continue
		}
		c := f.Dial()
		if reply := c.Do(nonsenseCall(spec)...).String(); strings.HasPrefix(reply, "ERR unknown command") || strings.HasPrefix(reply, "ERR unknown subcommand '") {
			t.Errorf("%s: %s", spec.Title(), reply)
		}
		c.Close()
	}
}

func TestOnlyWhatTheStoreLacksIsUnlisted(t *testing.T) {
	t.Parallel()
	store := testkit.Dial(t, OwnStore(t))
	for spec := range command.All() {
		if spec.Flags.Has(command.Unlisted) {
			store.ExpectError(nonsenseCall(spec), "ERR unknown command")
		}
	}
}

func TestHelpListsTheSubcommandsThatAreServed(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	for _, c := range []*testkit.Conn{f.Dial(), f.DialShard(0)} {
		listed := Texts(c.Do("COMMAND", "LIST"))
		for spec := range command.All() {
			if spec.Parent == nil || spec.Group == "cluster" || strings.HasSuffix(spec.Name, "|help") {
				continue
			}
			words := Words(spec.Title())
			isInHelp := slices.ContainsFunc(Texts(c.Do(words[0], "HELP")), func(line string) bool { return strings.HasPrefix(line+" ", words[1]+" ") })
			if isInHelp != slices.Contains(listed, spec.Name) {
				t.Errorf("HELP and COMMAND LIST disagree about %s", spec.Title())
			}
		}
		c.ExpectError(Words("CLUSTER HELP"), "cluster support disabled")
	}
}

func TestWhatRedis8HasAddedWorksAcrossEmbeddedShards(t *testing.T) {
	t.Parallel()
	options := difftest.Options{Reference: testkit.StartRedis8(t, referenceFlags...).Addr, Subject: Start(t, OwnStore).Address(), Steps: 600, Pipeline: 16}
	for _, family := range difftest.Redis8Families() {
		options.Families = []string{family}
		runInBothProtocols(t, options)
	}
}
