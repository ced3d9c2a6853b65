package access

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"keyway/internal/base/durable"
)

const (
	tokenFileName     = "admin-token"
	tokenPrefix       = "keyway-"
	maxTokenFileBytes = 256
)

var (
	madeToken   = regexp.MustCompile(`^` + tokenPrefix + `[A-Z2-7]{26,}$`)
	errNotToken = errors.New("it is not a token that Keyway has made")
)

// keepToken returns the token in a data folder and its file's path, after making one if need be.
// If that cannot be stored, the path is empty: nobody knows the token, which is safe.
func keepToken(dataDir string, logger *slog.Logger) (token, path string) {
	path, err := filepath.Abs(filepath.Join(dataDir, tokenFileName))
	if err == nil {
		var file fs.FileInfo
		if token, file, err = readToken(path); err == nil && isPrivate(file) {
			return token, path
		} else if !errors.Is(err, fs.ErrNotExist) {
			logger.Warn("replacing the admin token, whose file is damaged or open to other users; to choose one, set admin_token", "file", path)
		}
		token = tokenPrefix + rand.Text()
		err = writeToken(path, token)
	}
	if err != nil {
		logger.Error("cannot store an admin token, so the routes that need one are closed; set admin_token, or change --data-dir", "error", err)
		return rand.Text(), ""
	}
	logger.Info("made an admin token; this user's subcommands find it, and `keyway console` prints a link with it", "file", path)
	return token, path
}

func isPrivate(file fs.FileInfo) bool {
	return file.Mode().Perm()&0o077 == 0 && int(file.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func writeToken(path, token string) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), tokenFileName+"-*") // Its mode is 0600.
	if err != nil {
		return err
	}
	return durable.Replace(draft, path, []byte(token+"\n"))
}

// readToken may be given a path by a server that is not to be trusted. So it takes nothing but a
// made token: a MAC under any other file's content could let that server guess the content.
func readToken(path string) (token string, info fs.FileInfo, err error) {
	if filepath.Base(path) != tokenFileName {
		return "", nil, errNotToken
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", nil, errNotToken
	}
	content, err := io.ReadAll(io.LimitReader(file, maxTokenFileBytes))
	if token = strings.TrimSpace(string(content)); err != nil || !madeToken.MatchString(token) {
		return "", nil, errNotToken
	}
	return token, info, nil
}
