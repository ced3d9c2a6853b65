// Package aof is the append-only file, laid out as Redis 7 does:
//
//	appendonlydir/appendonly.aof.manifest      names the others, in order
//	appendonlydir/appendonly.aof.3.base.rdb    a snapshot
//	appendonlydir/appendonly.aof.3.incr.aof    the commands since; there may be several
//
// The manifest is replaced atomically, and a file is complete and durable before
// the manifest that depends on it. So a crash at any point leaves a set that loads.
package aof

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"keyway/backend/internal/persist/folder"
	"keyway/internal/redis/resp"
)

// Place is where a set of files lies, and the name that they all start with.
type Place struct{ Dir, Name string }

// Manifest lists a set's files in the order of their loading.
type Manifest []File

// File is one line of a manifest.
type File struct {
	Name     string
	sequence int64
	kind     kind
}

type kind byte

const (
	base        kind = 'b'
	incremental kind = 'i'
	// superseded is a file that Redis has yet to delete.
	superseded kind = 'h'
)

// Path returns where a file of the set lies.
func (p Place) Path(file File) string { return filepath.Join(p.Dir, file.Name) }

func (p Place) manifestPath() string { return filepath.Join(p.Dir, p.Name+".manifest") }

// ReadManifest returns nil if there is no set.
func (p Place) ReadManifest() (Manifest, error) {
	content, err := os.ReadFile(p.manifestPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, p.refuseOrphans()
	}
	if err != nil {
		return nil, err
	}
	manifest, err := ParseManifest(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.manifestPath(), err)
	}
	return manifest, nil
}

// refuseOrphans keeps a set that has lost its manifest from being written over.
// Only a crash during the very first start leaves files without one, and those have
// no commands and the first number.
func (p Place) refuseOrphans() error {
	entries, _ := os.ReadDir(p.Dir) // Normally there is no such folder.
	firstBase := p.next(nil, base).Name
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Size() > 0 && strings.HasPrefix(entry.Name(), p.Name+".") && entry.Name() != firstBase {
			return fmt.Errorf("%s is missing, but %s is there; restore the manifest, or move the folder away", p.manifestPath(), entry.Name())
		}
	}
	return nil
}

// ParseManifest returns at least one file, or an error that names the offset.
func ParseManifest(content []byte) (manifest Manifest, err error) {
	offset := 0
	for line := range bytes.Lines(content) {
		if text := bytes.TrimSpace(line); len(text) > 0 && text[0] != '#' {
			if manifest, err = manifest.with(text); err != nil {
				return nil, fmt.Errorf("at offset %d: %w", offset, err)
			}
		}
		offset += len(line)
	}
	if len(manifest) == 0 {
		return nil, errors.New("at offset 0: no file is listed")
	}
	return manifest, nil
}

func (m Manifest) with(line []byte) (Manifest, error) {
	words, ok := resp.SplitWords(nil, line)
	if !ok || len(words)%2 != 0 {
		return nil, errors.New("expected pairs of a field and its value")
	}
	var file File
	for pair := range slices.Chunk(words, 2) {
		switch field, value := string(pair[0]), pair[1]; { // Later versions add fields.
		case field == "file":
			file.Name = string(value)
		case field == "seq":
			file.sequence, _ = resp.ParseInt(value)
		case field == "type" && len(value) == 1:
			file.kind = kind(value[0])
		}
	}
	switch {
	case !filepath.IsLocal(file.Name) || filepath.Base(file.Name) != file.Name || file.sequence <= 0:
		return nil, errors.New("expected a file's name without a folder, and a positive seq")
	case file.kind == superseded:
		return m, nil
	case file.kind == base && (len(m) == 0 || m[0].kind != base):
		return slices.Insert(m, 0, file), nil
	case file.kind == incremental && file.sequence > m.lastSequence(incremental):
		return append(m, file), nil
	}
	return nil, errors.New("expected one file of type b, and those of type i in the order of their seq")
}

func (m Manifest) lastSequence(of kind) int64 {
	for _, file := range slices.Backward(m) {
		if file.kind == of {
			return file.sequence
		}
	}
	return 0
}

// next names a file that the manifest does not have yet.
func (p Place) next(m Manifest, of kind) File { return p.numbered(m.lastSequence(of)+1, of) }

func (p Place) numbered(sequence int64, of kind) File {
	suffix := ".incr.aof"
	if of == base {
		suffix = ".base.rdb"
	}
	return File{p.Name + "." + strconv.FormatInt(sequence, 10) + suffix, sequence, of}
}

// removeSuperseded removes the files that a crash at the end of a rewrite has left:
// those numbered just below the first of their kind. One that stays costs only space.
func (p Place) removeSuperseded(m Manifest) {
	for index, file := range m {
		if index == 0 || m[index-1].kind != file.kind {
			for sequence := file.sequence - 1; os.Remove(p.Path(p.numbered(sequence, file.kind))) == nil; {
				sequence--
			}
		}
	}
}

func (p Place) writeManifest(manifest Manifest) error {
	var content []byte
	for _, file := range manifest {
		name := resp.AppendQuoted(nil, file.Name)
		if len(name) == len(file.Name)+len(`""`) && !strings.ContainsAny(file.Name, " '") {
			name = []byte(file.Name)
		}
		content = fmt.Appendf(content, "file %s seq %d type %c\n", name, file.sequence, file.kind)
	}
	return folder.WriteFile(p.manifestPath(), content)
}
