// Package smallfile reads a whole file that should be small, so that a wrong path, such
// as a snapshot's, is an error and not the end of the memory.
package smallfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
)

// SettingsMB bounds a file of settings or certificates.
const SettingsMB = 8

// Read is [os.ReadFile] for a file of at most maxMB.
func Read(path string, maxMB int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxMB)<<20+1))
	if len(content) > maxMB<<20 {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fmt.Errorf("such a file may have at most %d MB", maxMB)}
	}
	return content, err
}
