package blackhole

import (
	"errors"

	"golang.org/x/sys/unix"
)

func setFilter(fd int, on bool) error {
	if on {
		keepNoByte := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &keepNoByte})
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
