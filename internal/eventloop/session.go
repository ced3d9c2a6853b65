package eventloop

import (
	"crypto/tls"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	// batchBytes is the most output that is encrypted ahead of the kernel. It is also
	// the most by which [Conn.Sent] and [Conn.Unsent] can overstate.
	batchBytes = 64 << 10
	// batchOverheadBytes is room for the headers and tags of a batch's records.
	batchOverheadBytes = 1 << 10
	// maxCiphertextBytes stops a peer that asks for new keys and never reads the answers.
	maxCiphertextBytes = 4 * batchBytes
)

var errKeyUpdatesUnread = errors.New("the peer does not read the answers to its TLS key updates")

// session is a connection's TLS after the handshake. It runs on the loop, which is
// sound because crypto/tls never waits for its [wire]:
//
//   - A read that finds no whole record fails with EAGAIN. crypto/tls takes that as it
//     does a deadline: it keeps the part that it has, and goes on at the next call.
//   - A failed write would be the end of the session, so writes only fill a buffer.
//     Their plaintext stays in the connection's output until the kernel has taken all
//     of that, and so a connection without output has nothing in its session either.
type session struct {
	tls  *tls.Conn
	wire wire

	encrypted int // how many bytes at the output's head are in the wire's buffer
	// exposed is how far into the output's stream the peer may have seen.
	exposed int64

	readErr, writeErr error
	saidGoodbye       bool // close_notify is in the wire's buffer, or has left it
}

// wire is the socket as crypto/tls sees it.
type wire struct {
	fd int

	allowance int  // bytes that may still be read in this turn
	isDry     bool // the socket has been emptied in this turn
	hungUp    bool

	ciphertext []byte
	taken      int // of ciphertext, by the kernel
}

func (w *wire) Read(p []byte) (int, error) {
	if w.isDry || w.allowance <= 0 {
		return 0, unix.EAGAIN
	}
	switch n, err := receive(w.fd, p); {
	case err != nil:
		w.isDry = errors.Is(err, unix.EAGAIN)
		return 0, err
	case n == 0:
		return 0, io.EOF
	default:
		w.allowance -= n
		w.isDry = n < len(p) && !w.hungUp
		return n, nil
	}
}

func (w *wire) Write(p []byte) (int, error) {
	if len(w.ciphertext) > maxCiphertextBytes {
		return 0, errKeyUpdatesUnread
	}
	w.ciphertext = append(w.ciphertext, p...)
	return len(p), nil
}

// receive is a read of the socket, in plaintext. more says that there may be input which
// no event will announce. EINTR stands for a turn that used up its allowance to no effect.
func (s *session) receive(room []byte, hungUp bool) (n int, more bool, err error) {
	s.wire.allowance, s.wire.isDry, s.wire.hungUp = len(room), false, hungUp
	for n < len(room) && s.readErr == nil {
		size, err := s.tls.Read(room[n:])
		n += size
		switch {
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			s.readErr = err
		case n > 0:
			return n, !s.wire.isDry, nil
		case s.wire.isDry:
			return 0, false, unix.EAGAIN
		default:
			return 0, true, unix.EINTR
		}
	}
	if n > 0 || errors.Is(s.readErr, io.EOF) {
		return n, true, nil
	}
	return 0, false, s.readErr
}

// send is [outputBuffer.writeTo] through TLS. Given no output, it sends close_notify.
func (s *session) send(output *outputBuffer, pool *bufferPool) (tookAll bool, err error) {
	w := &s.wire
	if s.encrypted == 0 && s.writeErr == nil {
		s.writeErr = s.encrypt(output, pool)
	}
	if s.writeErr == nil {
		switch n, err := send(w.fd, w.ciphertext[w.taken:]); {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
			return false, err
		case err != nil:
			s.writeErr = err
		default:
			s.exposed = output.written + int64(s.encrypted)
			if w.taken += n; w.taken < len(w.ciphertext) {
				return false, nil
			}
		}
	}
	if s.writeErr != nil {
		// A peer that has gone needs no goodbye.
		return output.size() == 0, s.writeErr
	}
	output.advance(pool, s.encrypted)
	pool.put(w.ciphertext)
	s.encrypted, w.ciphertext, w.taken = 0, nil, 0
	return true, nil
}

func (s *session) encrypt(output *outputBuffer, pool *bufferPool) error {
	if s.wire.ciphertext == nil {
		s.wire.ciphertext = pool.get(min(output.size(), batchBytes) + batchOverheadBytes)
	}
	if output.size() == 0 {
		s.saidGoodbye = true
		return s.tls.CloseWrite()
	}
	for s.encrypted < min(output.size(), batchBytes) {
		part := output.from(s.encrypted)
		n, err := s.tls.Write(part[:min(len(part), batchBytes-s.encrypted)])
		if err != nil {
			return err
		}
		s.encrypted += n
	}
	return nil
}

// owesGoodbye reports whether close_notify has yet to reach the kernel, and still can.
func (s *session) owesGoodbye() bool {
	return s.writeErr == nil && (!s.saidGoodbye || len(s.wire.ciphertext) > 0)
}

// end sends last words and close_notify, as far as they fit. It sends nothing behind a
// batch, which the connection's owner may have been told the peer cannot have seen.
func (s *session) end(lastWords []byte) {
	if w := &s.wire; s.encrypted == 0 && s.owesGoodbye() {
		_, _ = s.tls.Write(lastWords) // Nobody is left to hear of a failure.
		_ = s.tls.CloseWrite()
		_, _ = send(w.fd, w.ciphertext[w.taken:])
	}
	s.tls, s.wire, s.writeErr = nil, wire{fd: -1}, io.ErrClosedPipe
}
