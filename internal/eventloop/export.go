package eventloop

import (
	"bytes"
	"net"
	"os"

	"github.com/panjf2000/gnet/v2/pkg/socket"
)

func fileOf(fd int) (*os.File, error) {
	copied, err := socket.Dup(fd)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "socket"), nil
}

// File returns a copy of the listener's descriptor, for another process to [Inherit].
func (l *Listener) File() (*os.File, error) { return fileOf(l.fd) }

// Inherit listens on a copy of another process's socket. Until a loop accepts from it,
// closing it leaves that process undisturbed.
func Inherit(file *os.File, options ListenOptions) (*Listener, error) {
	bound, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	l, err := listenOn(bound, options)
	if l != nil {
		l.inherited = true
	}
	return l, err
}

// Leave stops accepting, and leaves the socket to whoever has inherited it. The
// handshakes under way go on until Close.
func (l *Listener) Leave() {
	if l.fd >= 0 {
		l.retry.Stop()
		l.loop.unwatch(l.fd)
		l.fd = -1
	}
}

// Handshaking reports whether some connection is between accept and TLS.
func (l *Listener) Handshaking() bool { return l.handshakes != nil && len(l.handshakes.running) > 0 }

// Secure reports whether the connection is under TLS, which cannot be exported.
func (c *Conn) Secure() bool { return c.session != nil }

// Export closes a plain connection on this loop, and returns its socket and unconsumed
// input. Its output must have been written.
func (c *Conn) Export() (file *os.File, input []byte, err error) {
	if file, err = fileOf(c.fd); err == nil {
		input = bytes.Clone(c.input.unconsumed())
		if ahead := c.readAhead; ahead != nil {
			input = append(input, ahead.bytes[:ahead.n]...)
		}
		c.Close()
	}
	return file, input, err
}

// Import returns the socket of an exported connection, and closes the file.
func Import(file *os.File) (Socket, error) {
	defer file.Close()
	fd, err := duplicate(file)
	return Socket{fd: fd}, err
}

// Replay gives a connection that has just been adopted the input that came with it.
func (c *Conn) Replay(input []byte) {
	if len(input) > 0 {
		c.input.bytes = append(c.loop.buffers.get(len(input)), input...)
		c.Resume()
	}
}
