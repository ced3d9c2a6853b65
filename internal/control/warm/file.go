package warm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"keyway/internal/redis/resp"
)

// readBufferBytes grows to suit a longer command.
const readBufferBytes = 256 << 10

// splitter cuts a file into commands in RESP, and lines of text that end with LF, CR LF or CR.
type splitter struct {
	parser resp.RequestParser
	// args and lines are those of the last piece. A comment or a blank line has no args.
	args  [][]byte
	lines int
	// searched is how much of an unfinished line is known to have no end.
	searched int
	line     []byte
}

func (s *splitter) split(data []byte, atEOF bool) (size int, piece []byte, err error) {
	switch {
	case len(data) == 0:
	case data[0] == '*':
		size, err = s.readRESP(data, atEOF)
	default:
		size, err = s.readLine(data, atEOF)
	}
	if size == 0 || err != nil {
		return 0, nil, err
	}
	return size, data[:size], nil
}

func (s *splitter) readRESP(data []byte, atEOF bool) (size int, err error) {
	if s.args, size, err = s.parser.Parse(data, s.args); err == nil && size == 0 && atEOF {
		err = errors.New("the file ends inside a command")
	}
	s.lines = bytes.Count(data[:size], []byte("\n"))
	return size, err
}

func (s *splitter) readLine(data []byte, atEOF bool) (size int, err error) {
	end := len(data)
	if index := bytes.IndexAny(data[s.searched:], "\r\n"); index >= 0 {
		end = s.searched + index
	}
	text, ending := data[:end], data[end:]
	isComment := bytes.HasPrefix(bytes.TrimLeft(text, " \t"), []byte("#"))
	mayGoOn := !atEOF && (len(ending) == 0 || string(ending) == "\r")
	if mayGoOn && (isComment || len(text) <= resp.MaxInlineBytes) { // The parser refuses a longer one.
		s.searched = end
		return 0, nil
	}
	s.args, s.lines, s.searched = s.args[:0], 1, 0
	if !isComment {
		s.line = append(append(s.line[:0], text...), '\n')
		s.args, _, err = s.parser.Parse(s.line, s.args)
	}
	if bytes.HasPrefix(ending, []byte("\r\n")) {
		end++
	}
	return min(end+1, len(data)), err
}

// each calls visit with every command of a file and the line that it starts on.
func each(file io.Reader, visit func(line int, args [][]byte) error) error {
	var s splitter
	scanner := bufio.NewScanner(file)
	scanner.Buffer(make([]byte, readBufferBytes), resp.MaxRequestBytes)
	scanner.Split(s.split)
	line := 1
	for ; scanner.Scan(); line += s.lines {
		if len(s.args) == 0 {
			continue
		}
		if err := visit(line, s.args); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d: a command or a comment may have at most %d GB", line, resp.MaxRequestBytes>>30)
	case err != nil:
		return fmt.Errorf("line %d: %w", line, err)
	}
	return nil
}
