package command_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// keySpecsOf returns those in a command's entry, without Redis's notes for people.
func keySpecsOf(info resp.Value) (all []string) {
	const keySpecs = 8
	for _, spec := range info.At(keySpecs).Elements {
		text := string(spec.Kind)
		for pair := range slices.Chunk(spec.Elements, 2) {
			if pair[0].String() != "notes" {
				text += string(pair[0].Raw) + string(pair[1].Raw)
			}
		}
		all = append(all, text)
	}
	return all
}

func TestCommandInfoIsRedissInRESP3Too(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	c.Do("HELLO", "3")
	ours := infos(askIn(t, resp.RESP3, "COMMAND"))
	for name, want := range infos(c.Do("COMMAND")) {
		expectSameInfo(t, name, ours[name], want)
	}
}

func TestCommandListFiltersAsRedisDoes(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	lines := []string{"COMMAND LIST", "COMMAND LIST FILTERBY PATTERN c*t", "COMMAND LIST FILTERBY MODULE none"}
	for _, category := range c.Do("ACL", "CAT").Elements {
		lines = append(lines, "COMMAND LIST FILTERBY ACLCAT "+strings.ToUpper(category.String()))
	}
	names := func(list resp.Value) (all []string) {
		for _, name := range list.Elements {
			if !command.Named(name.String()).Flags.Has(command.Newer) {
				all = append(all, name.String())
			}
		}
		return slices.Sorted(slices.Values(all))
	}
	for _, line := range lines {
		if got, want := names(ask(t, line)), names(c.Do(strings.Fields(line)...)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
}

// docsOf returns the entries of COMMAND DOCS by name, subcommands too.
func docsOf(reply resp.Value) map[string]resp.Value {
	byName := map[string]resp.Value{}
	for pair := range slices.Chunk(reply.Elements, 2) {
		subcommands, _ := pair[1].Field("subcommands")
		byName[pair[0].String()] = pair[1]
		maps.Copy(byName, docsOf(subcommands))
	}
	return byName
}

func textOf(entry resp.Value, name string) string {
	value, _ := entry.Field(name)
	return value.String()
}

// grammarOf writes an entry's arguments without their names, and so that it does not matter how they are grouped.
func grammarOf(entry resp.Value, separator string) string {
	arguments, _ := entry.Field("arguments")
	var all []string
	for _, argument := range arguments.Elements {
		var text string
		switch textOf(argument, "type") {
		case "pure-token":
		case "oneof":
			text = "(" + grammarOf(argument, "|") + ")"
		case "block":
			text = grammarOf(argument, " ")
		case "key":
			text = "key"
		default:
			text = "value"
		}
		flags, _ := argument.Field("flags")
		if strings.Contains(string(flags.Raw), "+multiple\r\n") {
			text = "{" + text + "}"
		}
		if strings.Contains(string(flags.Raw), "multiple_token") {
			text += "+"
		}
		if text = strings.TrimSpace(textOf(argument, "token") + " " + text); strings.Contains(string(flags.Raw), "optional") {
			text = "[" + text + "]"
		}
		all = append(all, text)
	}
	return strings.Join(all, separator)
}

// keyIndexesOf returns the key specification of each key in an entry's arguments.
func keyIndexesOf(entry resp.Value) (indexes []int64) {
	if index, found := entry.Field("key_spec_index"); found {
		indexes = append(indexes, index.Int)
	}
	arguments, _ := entry.Field("arguments")
	for _, argument := range arguments.Elements {
		indexes = append(indexes, keyIndexesOf(argument)...)
	}
	return indexes
}

// arrangedOtherwise have Redis's options in another order or grouping.
var arrangedOtherwise = []string{"client|kill", "client|list", "client|tracking", "function|restore", "module|loadex"}

// keywordsOf leaves out the types of clients, which CLIENT KILL's text takes as a value.
func keywordsOf(entry resp.Value) string {
	grammar := regexp.MustCompile(`TYPE \(.*?\)`).ReplaceAllString(grammarOf(entry, " "), "TYPE")
	return fmt.Sprint(slices.Sorted(slices.Values(regexp.MustCompile(`[A-Z]+`).FindAllString(grammar, -1))))
}

func TestCommandDocsGivesRedissSyntax(t *testing.T) {
	t.Parallel()
	ours := docsOf(ask(t, "COMMAND DOCS"))
	older := docsOf(testkit.Dial(t, testkit.StartRedis(t).Addr).Do("COMMAND", "DOCS"))
	newer := docsOf(testkit.Dial(t, testkit.StartRedis8(t).Addr).Do("COMMAND", "DOCS"))
	for name, want := range older {
		got := ours[name]
		if textOf(got, "summary") == "" || textOf(got, "group") != textOf(want, "group") {
			t.Errorf("%s has %.200q", name, got.Raw)
		}
		if strings.HasPrefix(name, "cluster|") { // They are all refused.
			continue
		}
		describe := func(entry resp.Value) string { return fmt.Sprint(grammarOf(entry, " "), keyIndexesOf(entry)) }
		if slices.Contains(arrangedOtherwise, name) {
			describe = keywordsOf
		}
		if describe(got) != describe(want) && describe(got) != describe(newer[name]) {
			t.Errorf("%s:\n got %s\nwant %s", name, describe(got), describe(want))
		}
	}
}
