// Package warm preloads a file of commands: RESP, as redis-cli --pipe takes it, or
// one command a line, as typed into redis-cli.
package warm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	// windowCommands may be unanswered, which bounds the replies that the proxy keeps.
	windowCommands = 4096
	maxExamples    = 10

	// readBufferBytes grows to suit a longer command.
	readBufferBytes  = 256 << 10
	writeBufferBytes = 64 << 10
)

// each calls visit with every command of a file and the line that it starts on.
// Blank lines and those that start with # are skipped.
func each(file io.Reader, visit func(line int, args [][]byte) error) error {
	var parser resp.RequestParser
	var args [][]byte
	scanner := bufio.NewScanner(file)
	scanner.Buffer(make([]byte, readBufferBytes), resp.MaxRequestBytes)
	scanner.Split(func(data []byte, atEOF bool) (size int, token []byte, err error) {
		if len(data) == 0 {
			return 0, nil, nil
		}
		text := data
		if atEOF && data[0] != '*' && !bytes.Contains(data, []byte("\n")) {
			text = append(slices.Clip(data), '\n')
		}
		if data[0] == '#' {
			args, size = nil, bytes.IndexByte(text, '\n')+1
		} else if args, size, err = parser.Parse(text, args); err == nil && size == 0 && atEOF {
			err = errors.New("the file ends inside a command")
		}
		if size = min(size, len(data)); size == 0 {
			return 0, nil, err
		}
		return size, data[:size], err
	})
	line := 1
	for ; scanner.Scan(); line += bytes.Count(scanner.Bytes(), []byte("\n")) {
		if len(args) == 0 {
			continue
		}
		if err := visit(line, args); err != nil {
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

// Check reads a whole file, so that a fault in it is found before anything is
// sent, and returns the number of its commands.
func Check(file io.Reader) (commands int64, err error) {
	inTransaction := false
	err = each(file, func(_ int, args [][]byte) error {
		commands++
		spec, err := command.Resolve(args)
		switch {
		case errors.Is(err, command.ErrUnknown) && bytes.Contains(args[0], []byte(".")): // A module's, which the shards know.
		case err != nil:
			return fmt.Errorf("%+q", err.Error())
		case spec.Route == command.RouteTransaction:
			inTransaction = spec.Name == "multi" || inTransaction && spec.Name != "exec" && spec.Name != "discard"
		case spec.Route == command.RouteBlocking, !spec.HasKeys() && !slices.Contains(keyless(), spec.Name):
			return fmt.Errorf("%s has no place in a file of data", spec.Title())
		}
		return nil
	})
	if err == nil && inTransaction {
		err = errors.New("the last MULTI has no EXEC")
	}
	return commands, err
}

func keyless() []string {
	return []string{"select", "ping", "echo", "script|load", "function|load", "function|restore"}
}

// Result says how far a load has come.
type Result struct {
	Commands int64 `json:"commands"`
	Bytes    int64 `json:"bytes"`
	Errors   int64 `json:"errors"`
	// Examples are the first errors, each with its line.
	Examples []string `json:"examples,omitempty"`
}

type sent struct{ line, sizeBytes int }

// Load pipelines a file that has passed [Check]. progress is called after each reply.
func Load(ctx context.Context, file io.Reader, server *resp.Client, progress func(Result)) (result Result, err error) {
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	window := make(chan sent, windowCommands)
	group.Go(func() error {
		defer close(window)
		out := bufio.NewWriterSize(server, writeBufferBytes)
		err := each(file, func(line int, args [][]byte) error {
			encoded := resp.AppendCommand(out.AvailableBuffer(), args...)
			if _, err := out.Write(encoded); err != nil {
				return err
			}
			if len(window) == cap(window) { // The replies that make room may be to what is still buffered.
				if err := out.Flush(); err != nil {
					return err
				}
			}
			select {
			case window <- sent{line, len(encoded)}:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		return errors.Join(err, out.Flush())
	})
	group.Go(func() error {
		for request := range window {
			reply, err := server.Receive()
			if err != nil {
				return fmt.Errorf("no reply to line %d: %w", request.line, err)
			}
			result.count(request, reply)
			progress(result)
		}
		return nil
	})
	err = group.Wait()
	return result, err
}

func (r *Result) count(request sent, reply resp.Value) {
	r.Commands, r.Bytes = r.Commands+1, r.Bytes+int64(request.sizeBytes)
	for _, outcome := range append(reply.Elements, reply) { // EXEC's errors are inside its reply.
		if err := outcome.Err(); err != nil {
			if r.Errors++; len(r.Examples) < maxExamples {
				r.Examples = append(r.Examples, fmt.Sprintf("line %d: %v", request.line, err))
			}
		}
	}
}
