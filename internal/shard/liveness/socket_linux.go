package liveness

import "golang.org/x/sys/unix"

const (
	// Keep-alive probes are this far apart: while watching, and otherwise as package net sets them.
	probeSeconds, usualProbeSeconds = 1, 15
	// guardMillis without an acknowledgement end a guarded connection.
	guardMillis = 3000
)

// Acknowledges reports false if the kernel has had to repeat data, or has sent a probe, and the
// host has not answered that yet. A Unix socket has no host to lose.
func Acknowledges(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return true
	}
	// A host whose buffer is full drops data too, but answers that it has no room.
	isFull := info.Snd_wnd == 0 && info.Last_ack_recv <= info.Last_data_sent
	return (info.Retransmits == 0 || isFull) && info.Probes == 0
}

func isDelivered(fd int) bool {
	pending, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return err == nil && pending == 0
}

// setProbing has no effect on a Unix socket, or on one that is closed.
func setProbing(fd int, on bool) {
	seconds := usualProbeSeconds
	if on {
		seconds = probeSeconds
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds)
}

// setGuard is only for small exchanges: the kernel applies its limit also to data
// that a busy server has no room for.
func setGuard(fd int, on bool) {
	millis := 0
	if on {
		millis = guardMillis
	}
	setProbing(fd, on)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, millis)
}
