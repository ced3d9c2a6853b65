package command_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// keywordsIn returns the keywords among some arguments of COMMAND DOCS.
func keywordsIn(doc resp.Value) (keywords []string) {
	if token, ok := doc.Field("token"); ok {
		keywords = append(keywords, token.String())
	}
	arguments, _ := doc.Field("arguments")
	for _, argument := range arguments.Elements {
		keywords = append(keywords, keywordsIn(argument)...)
	}
	return keywords
}

func TestHelpGivesEverySubcommandsSyntaxInRedissLayout(t *testing.T) {
	t.Parallel()
	redis := testkit.Dial(t, testkit.StartRedis(t).Addr)
	for container := range command.All() {
		if container.Subcommands == nil || container.Name == "cluster" {
			continue
		}
		got, want := ask(t, container.Name+" HELP").Elements, redis.Do(container.Name, "HELP").Elements
		isSame := func(a, b resp.Value) bool { return string(a.Raw) == string(b.Raw) }
		if len(got) != 1+2*len(container.Subcommands) || !isSame(got[0], want[0]) || !slices.EqualFunc(got[len(got)-2:], want[len(want)-2:], isSame) {
			t.Errorf("%s HELP has %d lines, from %q to %q", container.Title(), len(got), got[0].Raw, got[len(got)-1].Raw)
			continue
		}
		for pair := range slices.Chunk(got[1:], 2) {
			name, arguments, _ := strings.Cut(pair[0].String(), " ")
			sub := command.Named(container.Name + "|" + name)
			if sub == nil || (arguments == "") != (sub.Arity == 2) || !strings.HasPrefix(pair[1].String(), "    ") {
				t.Fatalf("%s HELP says %q and %q", container.Title(), pair[0], pair[1])
			}
			for _, keyword := range keywordsIn(redis.Do("COMMAND", "DOCS", sub.Name).Elements[1]) {
				isType := sub.Name == "client|kill" && slices.Contains(strings.Fields("NORMAL MASTER SLAVE REPLICA PUBSUB"), keyword)
				if !strings.Contains(arguments, keyword) && !isType {
					t.Errorf("the syntax of %s lacks %s", sub.Title(), keyword)
				}
			}
		}
	}
}
