package aof

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

const readBytes = 64 << 10

// Player applies what a file holds.
type Player interface {
	// LoadSnapshot reads a file's preamble to its end.
	LoadSnapshot(file *rdb.File) error
	// Apply is given each command, MULTI and EXEC too. args are valid during the call.
	Apply(args [][]byte) error
}

// Replay plays one file of a set, or a single file of Redis before 7. It returns
// the length of the part that is whole. That is less than size if a crash has left
// half a command, a transaction without its EXEC, or zeros at the end. Anything
// else that is wrong is an error that names the offset.
func Replay(file io.ReaderAt, size int64, player Player) (wholeBytes int64, err error) {
	start, err := replayPreamble(file, size, player)
	if err != nil {
		return 0, err
	}
	end, err := endBeforeZeros(file, start, size)
	if err != nil {
		return 0, err
	}
	r := replay{player: player, offset: start, wholeBytes: start}
	if err := r.run(io.NewSectionReader(file, start, end-start)); err != nil {
		return 0, fmt.Errorf("at offset %d: %w", r.offset, err)
	}
	return r.wholeBytes, nil
}

func replayPreamble(file io.ReaderAt, size int64, player Player) (end int64, err error) {
	var first [1]byte
	if n, _ := file.ReadAt(first[:], 0); n == 0 || first[0] != 'R' && first[0] != 'V' { // REDIS or VALKEY
		return 0, nil
	}
	preamble, err := rdb.Open(io.NewSectionReader(file, 0, size))
	if err != nil {
		return 0, err
	}
	err = player.LoadSnapshot(preamble)
	return preamble.Offset(), err
}

// endBeforeZeros allows for file systems that, when power fails, may have recorded
// a file's new length but not its new bytes.
func endBeforeZeros(file io.ReaderAt, start, end int64) (int64, error) {
	const blockBytes = 4 << 10
	for block := make([]byte, blockBytes); end > start; {
		block = block[:min(end-start, blockBytes)]
		end -= int64(len(block))
		if n, err := file.ReadAt(block, end); n < len(block) {
			return 0, err
		}
		if kept := len(bytes.TrimRight(block, "\x00")); kept > 0 {
			return end + int64(kept), nil
		}
	}
	return end, nil
}

type replay struct {
	player        Player
	parser        resp.RequestParser
	args          [][]byte
	offset        int64 // of the next record
	wholeBytes    int64
	inTransaction bool
}

func (r *replay) run(source io.Reader) error {
	var buffer []byte
	for {
		buffer = slices.Grow(buffer, readBytes)
		n, readErr := source.Read(buffer[len(buffer) : len(buffer)+readBytes])
		buffer = buffer[:len(buffer)+n]
		rest, err := r.playWhole(buffer)
		switch {
		case err != nil:
			return err
		case errors.Is(readErr, io.EOF) && endsWithCommand(rest):
			return errors.New("a length runs past the end of the file, although whole commands follow")
		case errors.Is(readErr, io.EOF):
			return nil
		case readErr != nil:
			return readErr
		case len(rest) < len(buffer):
			buffer = append(buffer[:0], rest...)
		}
	}
}

// playWhole returns the beginning of a record that is not all there.
func (r *replay) playWhole(buffer []byte) (rest []byte, err error) {
	for len(buffer) > 0 {
		size := 0
		switch buffer[0] {
		case '#': // An annotation, such as a timestamp.
			if size = bytes.IndexByte(buffer, '\n') + 1; size == 0 && len(buffer) > resp.MaxInlineBytes {
				err = errors.New("an annotation has no end")
			}
		case '*':
			size, err = r.playCommand(buffer)
		default:
			err = fmt.Errorf("expected a command, found %q", buffer[0])
		}
		if size == 0 || err != nil {
			break
		}
		buffer, r.offset = buffer[size:], r.offset+int64(size)
		if !r.inTransaction {
			r.wholeBytes = r.offset
		}
	}
	return buffer, err
}

func (r *replay) playCommand(buffer []byte) (size int, err error) {
	args, size, err := r.parser.Parse(buffer, r.args)
	if size == 0 || err != nil {
		return 0, err
	}
	r.args = args
	if len(args) == 0 || !r.parser.Canonical() {
		return 0, errors.New("a command's lengths do not match its bytes")
	}
	if opens := command.Is(args[0], "multi"); opens || command.Is(args[0], "exec") {
		if opens == r.inTransaction {
			return 0, errors.New("MULTI and EXEC are out of turn")
		}
		r.inTransaction = opens
	}
	return size, r.player.Apply(args)
}

// endsWithCommand tells a damaged length, which swallows all that follows it, from
// a command that was cut short.
func endsWithCommand(tail []byte) bool {
	const maxCandidates = 16
	before := tail
	for range maxCandidates {
		start := bytes.LastIndex(before, []byte("\r\n*"))
		if start < 0 {
			break
		}
		var parser resp.RequestParser
		candidate := tail[start+len("\r\n"):]
		if args, size, _ := parser.Parse(candidate, nil); len(args) > 0 && size == len(candidate) && parser.Canonical() {
			return true
		}
		before = tail[:start]
	}
	return false
}
