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

	"golang.org/x/sync/errgroup"

	"keyway/internal/redis/resp"
)

const (
	// windowCommands may be unanswered, which bounds the replies that the proxy keeps.
	windowCommands = 4096
	maxExamples    = 10

	writeBufferBytes = 64 << 10
)

// Result says how far a load has come.
type Result struct {
	Commands int64 `json:"commands"`
	Bytes    int64 `json:"bytes"`
	Errors   int64 `json:"errors"`
	// Examples are the first errors, each with its line.
	Examples []string `json:"examples,omitempty"`
}

type sent struct {
	line, sizeBytes int
	// selects marks a command that changes the database. Nothing follows it until it has succeeded.
	selects bool
}

// selector follows a file's transactions, in which a SELECT takes effect only with EXEC.
type selector struct{ inTransaction, isQueued bool }

func (s *selector) selects(name []byte) (selects bool) {
	is := func(word string) bool { return bytes.EqualFold(name, []byte(word)) }
	switch {
	case is("multi"):
		s.inTransaction = true
	case is("select"):
		selects, s.isQueued = !s.inTransaction, s.inTransaction
	case is("exec"), is("discard"):
		selects, *s = s.isQueued, selector{}
	}
	return selects
}

// Load pipelines a file that has passed [Check]. progress is called after each reply.
func Load(ctx context.Context, file io.Reader, server *resp.Client, progress func(Result)) (result Result, err error) {
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	window, selected := make(chan sent, windowCommands), make(chan struct{}, 1)
	group.Go(func() error {
		defer close(window)
		return send(ctx, file, bufio.NewWriterSize(server, writeBufferBytes), window, selected)
	})
	group.Go(func() error {
		for request := range window {
			reply, err := server.Receive()
			if err != nil {
				return fmt.Errorf("no reply to line %d: %w", request.line, err)
			}
			errorsBefore := result.Errors
			result.count(request, reply)
			progress(result)
			if !request.selects {
				continue
			}
			if result.Errors > errorsBefore || reply.Null {
				return fmt.Errorf("line %d failed as it changed the database, so nothing after it was sent", request.line)
			}
			selected <- struct{}{}
		}
		return nil
	})
	err = group.Wait()
	return result, err
}

func send(ctx context.Context, file io.Reader, out *bufio.Writer, window chan<- sent, selected <-chan struct{}) error {
	var database selector
	err := each(file, func(line int, args [][]byte) error {
		encoded := resp.AppendCommand(out.AvailableBuffer(), args...)
		request := sent{line, len(encoded), database.selects(args[0])}
		if _, err := out.Write(encoded); err != nil {
			return err
		}
		if request.selects || len(window) == cap(window) { // The replies that are waited for may be to what is still buffered.
			if err := out.Flush(); err != nil {
				return err
			}
		}
		select {
		case window <- request:
		case <-ctx.Done():
		}
		if request.selects {
			select {
			case <-selected:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return errors.Join(err, out.Flush())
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
