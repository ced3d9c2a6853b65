package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

// reader types a page's commands into a folder that has the built programs. Its ports are
// replaced by free ones.
type reader struct {
	*keyway
	jobs []*testkit.Process
}

func TestTheFirstPagesCommandsDoWhatTheySay(t *testing.T) {
	t.Parallel()
	cli := testkit.Program(t, "redis-cli")
	for _, page := range []string{"../README.md", "../docs/getting-started.md"} {
		r := &reader{keyway: newKeyway(t)}
		if err := os.Symlink(filepath.Dir(program), filepath.Join(r.dir, "bin")); err != nil {
			t.Fatal(err)
		}
		ports := []string{"redis-cli ", cli + " --no-raw ", "7379", r.port()}
		for _, port := range []string{"7101", "7102", "7201"} {
			ports = append(ports, port, portOf(testkit.FreeAddress(t)))
		}
		blocks := regexp.MustCompile("(?s)```(console|yaml)\n(.*?)```").FindAllStringSubmatch(strings.NewReplacer(ports...).Replace(readFile(t, page)), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no commands", page)
		}
		for _, block := range blocks {
			if first, _, _ := strings.Cut(block[2], "\n"); block[1] == "yaml" {
				r.write(strings.TrimPrefix(first, "# "), block[2])
				continue
			}
			for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
				line, shown, _ := strings.Cut(step, "\n")
				r.enter(line, shown)
			}
		}
	}
}

// enter checks that each line shown is printed, but for its spacing and for what ... leaves out.
func (r *reader) enter(line, shown string) {
	line, inBackground := strings.CutSuffix(line, " &")
	cmd := exec.Command("sh", "-c", "exec "+line)
	cmd.Dir, cmd.Env = r.dir, append(os.Environ(), "KEYWAY_LISTEN="+r.address, "KEYWAY_ADMIN="+r.adminAddr)
	switch {
	case line == "make": // TestMain has built the same programs.
	case line == "kill %1":
		r.jobs[0].Signal(syscall.SIGTERM)
		r.jobs[0].ExitCode(r.t)
	case inBackground:
		job := testkit.Start(r.t, cmd)
		r.jobs = append(r.jobs, job)
		testkit.Eventually(r.t, line+" is ready", func() bool { return strings.Contains(job.Output(), "ready") })
	default:
		printed := strings.Join(strings.Fields(run(r.t, cmd)), " ")
		for want := range strings.Lines(shown) {
			expectIn(r.t, printed, strings.Join(strings.Fields(strings.TrimSuffix(strings.TrimSpace(want), "...")), " "))
		}
	}
}

func TestTheManualListsEveryAdminRoute(t *testing.T) {
	t.Parallel()
	page := readFile(t, "../docs/api.md")
	for _, path := range adminPaths(t) {
		if route, inAPI := strings.CutPrefix(path, "/api/v1/"); inAPI && !strings.Contains(page, "`"+route+"`") {
			t.Errorf("docs/api.md lacks %s", path)
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob("../docs/*.md")
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(readFile(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			heading := regexp.MustCompile(`(?im)^#+ \W*` + strings.ReplaceAll(strings.Join(strings.Split(link[2], ""), `[^\w\n]*`), "-", `[ -]`) + `\W*$`)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(readFile(t, target)) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
	}
}
