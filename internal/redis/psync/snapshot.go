package psync

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"keyway/internal/redis/resp"
)

const markBytes = 40

// unknownSize is the size of a snapshot that is sent while it is being made.
const unknownSize = -1

// snapshot reads an RDB file that ends after sizeBytes, or else before mark.
type snapshot struct {
	link                 *Link
	mark                 []byte
	sizeBytes, readBytes int64
	clearBytes           int // buffered, and known to lie before the mark
}

// Snapshot waits for the snapshot of a full resynchronization to begin. The
// reader returns [io.EOF] only if all of it has arrived. The size is negative if unknown.
func (l *Link) Snapshot() (file io.Reader, sizeBytes int64, err error) {
	if !l.Full {
		return nil, 0, errors.New("a partial resynchronization has no snapshot")
	}
	if l.snapshot == nil {
		if l.snapshot, err = l.readSnapshotHeader(); err != nil {
			return nil, 0, err
		}
	}
	return l.snapshot, l.snapshot.sizeBytes, nil
}

func (l *Link) readSnapshotHeader() (*snapshot, error) {
	line, err := l.readLine()
	if err != nil {
		return nil, fmt.Errorf("waiting for the snapshot: %w", err)
	}
	if mark, ok := strings.CutPrefix(line, "$EOF:"); ok && len(mark) == markBytes {
		return &snapshot{link: l, mark: []byte(mark), sizeBytes: unknownSize}, nil
	}
	if size, ok := resp.ParseInt([]byte(line[1:])); ok && line[0] == '$' && size >= 0 {
		return &snapshot{link: l, sizeBytes: size}, nil
	}
	return nil, fmt.Errorf("the primary sent %.100q in place of a snapshot", line)
}

func (s *snapshot) Read(p []byte) (int, error) {
	if s.link.isStreaming() {
		return 0, io.EOF
	}
	available, err := s.available()
	if err != nil {
		return 0, unexpected(err)
	}
	if available == 0 {
		s.link.beginStream()
		return 0, io.EOF
	}
	n, err := s.link.input.Read(p[:min(int64(len(p)), available)])
	s.readBytes, s.clearBytes = s.readBytes+int64(n), max(0, s.clearBytes-n)
	return n, unexpected(err)
}

// available returns how many of the next bytes surely belong to the snapshot.
// At its end that is 0, and the mark has been taken.
func (s *snapshot) available() (int64, error) {
	if s.mark == nil {
		return s.sizeBytes - s.readBytes, nil
	}
	if s.clearBytes > 0 {
		return int64(s.clearBytes), nil
	}
	input := s.link.input
	buffered, err := input.Peek(max(markBytes, input.Buffered()))
	if err != nil {
		return 0, err
	}
	switch s.clearBytes = bytes.Index(buffered, s.mark); s.clearBytes {
	case -1:
		s.clearBytes = len(buffered) - markBytes + 1
	case 0:
		_, err = input.Discard(markBytes)
	}
	return int64(s.clearBytes), err
}

// unexpected is for places where the primary must not hang up.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
