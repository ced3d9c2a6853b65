package rig

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"keyway/internal/testkit/blackhole"
)

// CutOff makes the server look like a host that has left the network: it sends nothing
// more, and its kernel drops whatever arrives for its sockets.
func (s *Server) CutOff() error {
	if err := s.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	process, err := unix.PidfdOpen(s.cmd.Process.Pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	dir := fmt.Sprintf("/proc/%d/fd/", s.cmd.Process.Pid)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); !strings.HasPrefix(target, "socket:") {
			continue
		}
		theirs, _ := strconv.Atoi(entry.Name())
		ours, copyErr := unix.PidfdGetfd(process, theirs, 0)
		if copyErr != nil {
			return fmt.Errorf("copying a socket of the server: %w", copyErr)
		}
		socket := os.NewFile(uintptr(ours), "socket")
		err = errors.Join(err, blackhole.Set(socket, true), socket.Close())
	}
	return err
}
