// Package blackhole cuts sockets off as a network partition does: the kernel drops what arrives for them,
// so it acknowledges nothing and completes no connection. That takes Linux, and no privilege.
package blackhole

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// Listen returns a listener that [Set] works on. The usual one speaks Multipath TCP, which takes no filter.
func Listen(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

// Set begins or ends the dropping on a connection or a listener.
func Set(socket syscall.Conn, on bool) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var setErr error
	err = raw.Control(func(fd uintptr) { setErr = setFilter(int(fd), on) })
	return errors.Join(err, setErr)
}
