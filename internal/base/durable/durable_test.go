package durable_test

import (
	"os"
	"path/filepath"
	"testing"

	"keyway/internal/base/durable"
)

func TestADraftReplacesAFileWholeOrLeavesNoTrace(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "folder")
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "file")
	for _, step := range []struct {
		target, content string
		isDraftBroken   bool
		want            string
	}{
		{path, "first", false, "first"},
		{path, "second", false, "second"},
		{path, "cannot be written", true, "second"},
		{dir, "cannot be renamed", false, "second"},
	} {
		draft, err := os.CreateTemp(dir, "draft")
		if err != nil {
			t.Fatal(err)
		}
		if step.isDraftBroken {
			draft.Close()
		}
		err = durable.Replace(draft, step.target, []byte(step.content))
		content, _ := os.ReadFile(path)
		entries, _ := os.ReadDir(dir)
		if (err == nil) != (step.content == step.want) || string(content) != step.want || len(entries) != 1 {
			t.Errorf("%s: error %v, content %q, folder %v", step.content, err, content, entries)
		}
	}
}
