// Package test runs the keyway program as its users do: as a process, with real
// clients.
package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const ok = "+OK\r\n"

// The binaries keyway and keyway-backend, built once.
var program, storeProgram string

var sourcesListed sync.Once

func TestMain(m *testing.M) {
	if err := eventloop.IOUring.Check(); err != nil && testkit.IODriverName() == eventloop.IOUring.String() {
		fmt.Println("every test is skipped:", err)
		return
	}
	dir, err := os.MkdirTemp("", "keyway-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program, storeProgram = filepath.Join(dir, "keyway"), filepath.Join(dir, "keyway-backend")
	for path, source := range map[string]string{program: "keyway/cmd/proxy", storeProgram: "keyway/cmd/backend"} {
		if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", path, source).CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v\n%s", err, output))
		}
	}
	os.Setenv("KEYWAY_IO_DRIVER", testkit.IODriverName()) // Every proxy inherits it.
	testkit.RunMoreInParallel()
	m.Run()
}

func decode[Target any](t *testing.T, text string, target *Target) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), target); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
}

// run returns the output of a program that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	process := testkit.Start(t, cmd)
	if code := process.ExitCode(t); code != 0 {
		t.Fatalf("%s exited with %d", cmd, code)
	}
	return process.Output()
}

// expectRefusal checks that a program fails and says why.
func expectRefusal(t *testing.T, cmd *exec.Cmd, fragments ...string) {
	t.Helper()
	process := testkit.Start(t, cmd)
	if code := process.ExitCode(t); code != 1 {
		t.Fatalf("%s exited with %d, want 1", cmd, code)
	}
	expectIn(t, process.Output(), fragments...)
}

func expectIn(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("no %q in:\n%s", fragment, text)
		}
	}
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}

func bulk(text string) string { return string(resp.AppendBulkString(nil, text)) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func expectEqual[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
