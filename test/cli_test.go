package test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// subcommands lists the paths of a command's descendants, as completion offers them.
func (k *keyway) subcommands(path ...string) (paths [][]string) {
	complete := k.command(slices.Concat([]string{"__complete"}, path, []string{""})...)
	complete.Env = append(complete.Environ(), "KEYWAY_ADMIN="+k.adminAddr) // Some arguments are completed by the proxy.
	output, err := complete.Output()
	if err != nil {
		k.t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`(?m)^(\w+)\t`).FindAllStringSubmatch(string(output), -1) {
		if name[1] != "help" && name[1] != "completion" {
			member := append(slices.Clone(path), name[1])
			paths = append(append(paths, member), k.subcommands(member...)...)
		}
	}
	return paths
}

func TestEverySubcommandHasAnExampleAndJSON(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	all := k.subcommands()
	if len(all) < 30 {
		t.Fatalf("completion offers only %q", all)
	}
	for _, path := range all {
		help, name := run(t, k.command(append(path, "--help")...)), strings.Join(path, " ")
		onlyGroups, serves := strings.Contains(help, "Available Commands") && !strings.Contains(help, "--admin"), name == "demo" || name == "nutcracker"
		if !strings.Contains(help, "Examples:\n  ") || !onlyGroups && !serves && !strings.Contains(help, "--json") {
			t.Errorf("the help of %q is:\n%s", name, help)
		}
	}
}

func TestExitCodesTellMisuseFromAbsenceAndRefusal(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 1")
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"--version", 0, "keyway version"},
		{"completion bash", 0, "complete"},
		{"abort --admin " + k.adminAddr, 1, "nothing is running"},
		{"--config none.yaml", 1, "none.yaml"},
		{"statsu", 2, "unknown command"},
		{"shard ad", 2, "unknown command"},
		{"locate", 2, "See `keyway locate --help`"},
		{"limit set a --rate 1 --for 0s", 2, "at least 1ms"},
		{"status --jsno", 2, "unknown flag"},
		{"status --admin " + testkit.FreeAddress(t), 3, "give its admin address with --admin"},
	} {
		if process := testkit.Start(t, k.command(strings.Fields(c.line)...)); process.ExitCode(t) != c.code || !strings.Contains(process.Output(), c.says) {
			t.Errorf("keyway %s exits with %d; want %d and %q", c.line, process.ExitCode(t), c.code, c.says)
		}
	}
}
