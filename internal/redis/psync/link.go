package psync

import (
	"bufio"
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"keyway/internal/redis/resp"
)

const (
	readBufferBytes = 64 << 10
	// reportInterval is how often a primary expects to hear from a replica.
	reportInterval = time.Second
	// A primary that sent its snapshot from memory starts the stream on an
	// acknowledgement, and ignores those that come before it has noticed that the
	// snapshot is done. So the first ones follow each other closely.
	firstReportInterval = 2 * time.Millisecond
)

// Link is a connection to a primary. Unless it is for a snapshot only, it shows by itself
// that the replica lives. One goroutine may read, while any may call [Link.Close].
type Link struct {
	// Full says that a snapshot comes before the stream.
	Full bool
	// Start is where the stream begins.
	Start Position

	conn         boundedConn
	input        *bufio.Reader
	acknowledged func() int64
	snapshot     *snapshot
	streaming    chan struct{} // closed once no snapshot remains to be read
	closed       <-chan struct{}
	cancel       context.CancelFunc
	keepOpen     func() bool
	reporter     sync.WaitGroup
}

func newLink(ctx context.Context, conn net.Conn, config Config) *Link {
	ctx, cancel := context.WithCancel(ctx)
	bounded := boundedConn{conn, config.Timeout}
	return &Link{
		conn: bounded, input: bufio.NewReaderSize(bounded, readBufferBytes), acknowledged: config.Acknowledged,
		streaming: make(chan struct{}), closed: ctx.Done(), cancel: cancel,
		keepOpen: context.AfterFunc(ctx, func() { conn.Close() }),
	}
}

// Read reads the stream, after dropping what is left of the snapshot.
func (l *Link) Read(p []byte) (int, error) {
	if err := l.dropSnapshot(); err != nil {
		return 0, err
	}
	return l.input.Read(p)
}

func (l *Link) dropSnapshot() error {
	if l.isStreaming() {
		return nil
	}
	rest, _, err := l.Snapshot()
	if err == nil {
		_, err = io.Copy(io.Discard, rest)
	}
	return err
}

// Release hands the stream to a caller that reads it and acknowledges by itself
// from now on. unread comes before what conn has to read. On success the link is
// spent, and must not be closed.
func (l *Link) Release() (conn net.Conn, unread []byte, err error) {
	if err := l.dropSnapshot(); err != nil {
		return nil, nil, err
	}
	if !l.keepOpen() {
		return nil, nil, net.ErrClosed
	}
	l.cancel()
	l.reporter.Wait()
	unread, _ = l.input.Peek(l.input.Buffered())
	return l.conn.Conn, unread, l.conn.SetDeadline(time.Time{})
}

// ack reports the offset. Before the snapshot's end there is none, and a newline stands in.
func (l *Link) ack() error {
	report := []byte{'\n'}
	if l.isStreaming() {
		var offset int64
		if l.acknowledged != nil {
			offset = l.acknowledged()
		}
		report = resp.AppendCommand(nil, "REPLCONF", "ACK", strconv.FormatInt(offset, 10))
	}
	_, err := l.conn.Write(report)
	return err
}

// Close ends the link, and any read in progress.
func (l *Link) Close() error {
	l.cancel()
	l.conn.Close()
	l.reporter.Wait()
	return nil
}

func (l *Link) beginStream() { close(l.streaming) }

func (l *Link) isStreaming() bool {
	select {
	case <-l.streaming:
		return true
	default:
		return false
	}
}

// report ends when a write fails; the reader then learns of it by itself.
func (l *Link) report() {
	interval, streamBegins := reportInterval, l.streaming
	for {
		select {
		case <-l.closed:
			return
		case <-streamBegins:
			interval, streamBegins = firstReportInterval, nil
		case <-time.After(interval):
			interval = min(2*interval, reportInterval)
		}
		if l.ack() != nil {
			return
		}
	}
}

// readLine returns the next line that is not empty.
func (l *Link) readLine() (string, error) {
	for {
		raw, err := l.input.ReadSlice('\n')
		if line := strings.TrimRight(string(raw), "\r\n"); line != "" || err != nil {
			return line, unexpected(err)
		}
	}
}

// boundedConn gives each read and write its own deadline.
type boundedConn struct {
	net.Conn
	timeout time.Duration
}

func (c boundedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c boundedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
