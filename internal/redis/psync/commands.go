package psync

import (
	"fmt"
	"io"

	"keyway/internal/redis/resp"
)

// maxCommandBytes leaves room for a request of the largest size, as rewritten.
const maxCommandBytes = 2 * resp.MaxRequestBytes

// Command is one command of the stream. Its slices are valid until the next one is read.
type Command struct {
	Args [][]byte // never empty
	Raw  []byte
	// End is the stream's offset once the command is applied.
	End int64
}

// Commands splits a stream, live or stored, into commands.
type Commands struct {
	source io.Reader
	parser resp.RequestParser
	buffer []byte
	parsed int // bytes at the front of buffer
	args   [][]byte
	offset int64
}

// NewCommands reads a stream whose bytes up to offset have gone before.
func NewCommands(source io.Reader, offset int64) *Commands {
	return &Commands{source: source, offset: offset}
}

// Next returns the next command. The error is [io.EOF] only between commands.
// After an error of the source, a later call goes on where this one stopped.
func (c *Commands) Next() (Command, error) {
	for {
		unparsed := c.buffer[c.parsed:]
		args, size, err := c.parser.Parse(unparsed, c.args)
		if err != nil {
			return Command{}, fmt.Errorf("replication stream at offset %d: %w", c.offset, err)
		}
		c.args, c.parsed, c.offset = args, c.parsed+size, c.offset+int64(size)
		if len(args) > 0 {
			return Command{args, unparsed[:size:size], c.offset}, nil
		}
		if size == 0 {
			if err := c.fill(); err != nil {
				return Command{}, err
			}
		}
	}
}

func (c *Commands) fill() error {
	unparsed := c.buffer[c.parsed:]
	switch wanted := max(readBufferBytes, 2*len(unparsed)); {
	case len(unparsed) >= maxCommandBytes:
		return fmt.Errorf("replication stream at offset %d: a command is longer than %d bytes", c.offset, maxCommandBytes)
	case len(unparsed) == cap(c.buffer), cap(c.buffer) > 2*wanted:
		c.buffer, c.args = append(make([]byte, 0, wanted), unparsed...), nil
	case c.parsed > 0:
		c.buffer = append(c.buffer[:0], unparsed...)
	}
	c.parsed = 0
	n, err := io.ReadAtLeast(c.source, c.buffer[len(c.buffer):cap(c.buffer)], 1)
	if c.buffer = c.buffer[:len(c.buffer)+n]; len(c.buffer) > 0 {
		return unexpected(err)
	}
	return err
}
