package backup

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"keyway/internal/base/durable"
	"keyway/internal/base/smallfile"
	"keyway/router"
)

const (
	manifestName = "manifest.json"
	// checksumsName is written last, so a folder that has it is complete. It is
	// in the format of sha256sum.
	checksumsName = "SHA256SUMS"
	// manifestVersion must rise with any change that an older reader would misread.
	// Version 1 has no files of misplaced keys.
	manifestVersion = 2

	dirMode  = 0o700
	fileMode = 0o600
)

// manifest describes a backup.
type manifest struct {
	Version int    `json:"version"`
	Pool    string `json:"pool"`
	// Taken is the moment that the data is of.
	Taken     time.Time         `json:"taken"`
	Shards    []shardFile       `json:"shards"`
	Placement *router.Placement `json:"placement"`
}

// shardFile is one shard's part of a backup.
type shardFile struct {
	Shard string `json:"shard"`
	dataFile
	// Misplaced has the keys that the shard held without owning them, if there were any.
	Misplaced *dataFile `json:"misplaced,omitempty"`
}

// dataFile is an RDB file in a backup's folder.
type dataFile struct {
	File      string `json:"file"`
	Keys      int64  `json:"keys"`
	SizeBytes int64  `json:"size_bytes"`

	checksum string
}

// shardFileName goes by number, since a shard's name may be anything.
func shardFileName(shard int) string { return fmt.Sprintf("shard-%d.rdb", shard) }

func misplacedFileName(shard int) string { return fmt.Sprintf("misplaced-%d.rdb", shard) }

// dataFiles lists every RDB file of the backup.
func (m *manifest) dataFiles() (files []*dataFile) {
	for i, shard := range m.Shards {
		if files = append(files, &m.Shards[i].dataFile); shard.Misplaced != nil {
			files = append(files, shard.Misplaced)
		}
	}
	return files
}

// paths returns the files of the backup in dir.
func (m *manifest) paths(dir string) (owned, misplaced []file) {
	for _, shard := range m.Shards {
		owned = append(owned, file{path: filepath.Join(dir, shard.File), checksum: shard.checksum})
		if f := shard.Misplaced; f != nil {
			misplaced = append(misplaced, file{path: filepath.Join(dir, f.File), checksum: f.checksum, isMisplaced: true})
		}
	}
	return owned, misplaced
}

func hexSum(digest hash.Hash) string { return hex.EncodeToString(digest.Sum(nil)) }

// claimFolder makes sure that dir exists and is empty. abandon removes what a
// backup of so many shards may have put there.
func claimFolder(dir string, shards int) (abandon func(), err error) {
	entries, err := os.ReadDir(dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		err = durable.MkdirAll(dir, dirMode)
	}
	if err != nil {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; give a new folder", dir)
	}
	// Of two pools' backups into one folder, only one gets to create the manifest.
	claim, err := os.OpenFile(filepath.Join(dir, manifestName), os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, err
	}
	return func() {
		os.Remove(filepath.Join(dir, checksumsName))
		for shard := range shards {
			os.Remove(filepath.Join(dir, shardFileName(shard)))
			os.Remove(filepath.Join(dir, misplacedFileName(shard)))
		}
		if os.Remove(claim.Name()); isNew {
			os.Remove(dir)
		}
	}, claim.Close()
}

// writeFile returns the checksum of what write has written, once that is on disk.
func writeFile(path string, write func(io.Writer) error) (checksum string, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	if err = write(io.MultiWriter(file, digest)); err == nil {
		err = file.Sync()
	}
	return hexSum(digest), errors.Join(err, file.Close())
}

// seal completes a folder whose shards' files are on disk.
func (m *manifest) seal(dir string) error {
	checksum, err := writeFile(filepath.Join(dir, manifestName), func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(m)
	})
	if err != nil {
		return err
	}
	checksums := fmt.Sprintf("%s  %s\n", checksum, manifestName)
	for _, f := range m.dataFiles() {
		checksums += fmt.Sprintf("%s  %s\n", f.checksum, f.File)
	}
	path := filepath.Join(dir, checksumsName)
	draft, err := os.OpenFile(path+".draft", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	return errors.Join(durable.Replace(draft, path, []byte(checksums)), durable.SyncDir(filepath.Dir(dir)))
}

// removeFolder deletes a backup so that half of it never passes for whole.
func removeFolder(dir string) error {
	os.Remove(filepath.Join(dir, checksumsName))
	return os.RemoveAll(dir)
}

var errChecksum = errors.New("it is not what " + checksumsName + " says")

func damaged(path string, cause error) error { return fmt.Errorf("%s is damaged: %w", path, cause) }

// maxManifestMB leaves room for a placement of the most partitions.
const maxManifestMB = 64

// readManifest checks the manifest, but not yet the files that it names.
func readManifest(dir string) (*manifest, error) {
	listing, err := smallfile.Read(filepath.Join(dir, checksumsName), maxManifestMB)
	if err != nil {
		return nil, fmt.Errorf("%s is not a complete backup: %w", dir, err)
	}
	checksums := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		checksum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		checksums[name] = checksum
	}
	path := filepath.Join(dir, manifestName)
	content, err := smallfile.Read(path, maxManifestMB)
	if err != nil {
		return nil, err
	}
	if fmt.Sprintf("%x", sha256.Sum256(content)) != checksums[manifestName] {
		return nil, damaged(path, errChecksum)
	}
	var m manifest
	err = json.Unmarshal(content, &m)
	switch {
	case m.Version > manifestVersion:
		return nil, fmt.Errorf("%s has version %d; restore it with a newer keyway", path, m.Version)
	case err != nil:
		return nil, damaged(path, err)
	case m.Placement == nil || !slices.EqualFunc(m.Shards, m.Placement.Shards(), func(f shardFile, name string) bool { return f.Shard == name }):
		return nil, damaged(path, errors.New("its files are not those of its placement's shards"))
	}
	for _, f := range m.dataFiles() {
		if f.checksum = checksums[f.File]; f.checksum == "" || !filepath.IsLocal(f.File) {
			return nil, damaged(dir, fmt.Errorf("%s lacks %q", checksumsName, f.File))
		}
	}
	return &m, nil
}
