package conf_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// settingsAt lists the names allowed at a place, which the error for an unknown one gives away.
func settingsAt(t *testing.T, place string) []string {
	_, err := load("-c", writeFile(t, fmt.Sprintf(place, "{unheard_of: 1}")))
	if _, allowed, found := strings.Cut(fmt.Sprint(err), "unheard_of: unknown setting; those allowed here are "); found {
		return strings.Split(allowed, ", ")
	}
	return nil
}

func TestTheReferenceNamesEverySettingBesideItsParent(t *testing.T) {
	reference, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	lines, count := strings.Split(string(reference), "\n"), 0
	var check func(parent, place string)
	check = func(parent, place string) {
		for _, name := range settingsAt(t, place) {
			count++
			if !slices.ContainsFunc(lines, func(line string) bool {
				ownRow, _, _ := strings.Cut(strings.TrimPrefix(line, "| "), " | ")
				hasTable := parent == "" || parent == "pools" || parent == "shards"
				return hasTable && strings.Contains(ownRow, "`"+name+"`") || strings.Contains(ownRow, "`"+parent+"`") && strings.Contains(line, "`"+name+"`")
			}) {
				t.Errorf("docs/configuration.md lacks %s, under %q", name, parent)
			}
			check(name, fmt.Sprintf(place, "{"+name+": %s}"))
			check(name, fmt.Sprintf(place, "{"+name+": [%s]}"))
		}
	}
	if check("", "%s"); count < 100 {
		t.Errorf("only %d settings were found", count)
	}
}

func TestAFileAsPeopleSaveItMeansTheSameOrNamesItsFault(t *testing.T) {
	const plain = "pools:\n  - timeout: 2s\n    strategy: jump\n    hotkey: {copy_budget: 1gb}\n"
	want := mustLoad(t, "-c", writeFile(t, plain)).Pools
	for _, same := range []string{strings.ReplaceAll(plain, "\n", "\r\n"), "\ufeff" + plain, strings.Replace(plain, "1gb", "1GB", 1), strings.TrimSpace(plain)} {
		expectEqual(t, mustLoad(t, "-c", writeFile(t, same)).Pools, want)
	}
	for _, c := range [][3]string{
		{"timeout", "Timeout", "tcp_keepalive, timeout"}, {"jump", "JUMP", "jump, ketama"}, {"2s", "2", "with its unit"}, {"1gb", "1", "kb, mb and gb"},
	} {
		if _, err := load("-c", writeFile(t, strings.Replace(plain, c[0], c[1], 1))); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%s gives %v", c[1], err)
		}
	}
}
