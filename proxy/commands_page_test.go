package proxy

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const commandsPageHead = `# Commands

What the proxy does with each command. ` + "`make docs`" + ` writes this page from the command table.

| way | meaning |
|---|---|
| key's shard | passed to the shard of its key, and the reply back, unchanged |
| script | its keys may be anywhere; it runs [on their shard or in the proxy](scripts.md#where-a-script-runs) |
| any shards | its keys may be anywhere; if they are apart, [the proxy reads each in turn](transactions.md#commands-across-shards) |
| any shards, atomic | its keys may be anywhere; if they are apart, it is [a transaction across shards](transactions.md#commands-across-shards), which ` + "`cross_shard_writes: false`" + ` refuses |
| split by key | one request for each shard involved; a write is atomic unless ` + "`cross_shard_writes`" + ` is false |
| whole pool | asks the shards that it needs and merges their replies |
| proxy | answered or carried out by the proxy |
| refused | concerns one server; send it to a shard directly |

Every command below that is not refused works on embedded shards. One marked * came after Redis 7.2, so other shards must be
new enough to have it, and the Bloom commands need RedisBloom there.

A command that is not listed works if the shards have it, and goes to the shard of its keys. That covers modules, and
[what the store lacks of Redis 8.8](store.md#commands-of-redis-8), such as arrays. A module's command that names no key is refused.
`

func wayOf(spec *command.Spec, h handler) string {
	switch {
	case spec.Route == command.RouteRefused && h.dispatch == nil:
		return "refused"
	case spec.Route == command.RouteFanOut:
		return "split by key"
	case h.apart != nil && h.apart.Run == nil:
		return "any shards, atomic"
	case h.apart != nil:
		return "any shards"
	case spec.HasKeys() && spec.FirstKey == spec.LastKey && !spec.Flags.Has(command.MovableKeys):
		return "key's shard"
	case call.Has(spec, call.RunsScript):
		return "script"
	case spec.Route == command.RouteEveryShard:
		return "whole pool"
	}
	return "proxy"
}

func commandsPage() string {
	handlers, page := newHandlers(), commandsPageHead
	var groups []string
	commands := map[string]map[string][]string{}
	for spec := range command.All() {
		if spec.Subcommands != nil && !spec.Accepts(1) || spec.Flags.Has(command.Unlisted) {
			continue
		}
		if commands[spec.Group] == nil {
			groups, commands[spec.Group] = append(groups, spec.Group), map[string][]string{}
		}
		title, way := spec.Title(), wayOf(spec, handlers[spec.ID])
		if spec.Flags.Has(command.Newer) {
			title += `\*`
		}
		commands[spec.Group][way] = append(commands[spec.Group][way], title)
	}
	for _, group := range groups {
		page += fmt.Sprintf("\n## %s\n\n| way | commands |\n|---|---|\n", group)
		for _, way := range []string{"key's shard", "script", "any shards", "any shards, atomic", "split by key", "whole pool", "proxy", "refused"} {
			if titles := commands[group][way]; titles != nil {
				page += fmt.Sprintf("| %s | %s |\n", way, strings.Join(titles, ", "))
			}
		}
	}
	return page
}

func TestCommandsPageIsCurrent(t *testing.T) {
	t.Parallel()
	const path = "../docs/commands.md"
	if *update {
		if err := os.WriteFile(path, []byte(commandsPage()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if written, err := os.ReadFile(path); err != nil || string(written) != commandsPage() {
		t.Errorf("run make docs (%v)", err)
	}
}

func TestEveryCommandThatTheTableDoesNotRefuseHasAWay(t *testing.T) {
	t.Parallel()
	handlers := newHandlers()
	for spec := range command.All() {
		routesItself := spec.Route <= command.RouteBlocking || spec.Route == command.RouteRefused
		if !routesItself && handlers[spec.ID].dispatch == nil && (spec.Subcommands == nil || spec.Accepts(1)) {
			t.Errorf("%s has no handler", spec.Title())
		}
	}
}
