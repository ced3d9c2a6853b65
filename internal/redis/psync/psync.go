// Package psync is the replica's side of Redis's replication protocol.
//
//	replica: AUTH, REPLCONF ..., PSYNC id offset
//	primary: +CONTINUE [id]                                  then the stream
//	     or: +FULLRESYNC id offset, $length, the snapshot    then the stream
//	     or: +FULLRESYNC id offset, $EOF:mark, the snapshot, mark
//
// The stream is the primary's writes as commands, and an offset counts its
// bytes. Until the snapshot starts, the primary sends newlines to show that it lives.
package psync

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"keyway/internal/base/tlsconn"
	"keyway/internal/redis/resp"
)

// defaultTimeout is Redis's repl-timeout.
const defaultTimeout = time.Minute

// DelaySetting is how long a primary waits for further replicas before it starts a
// snapshot from memory.
const DelaySetting = "repl-diskless-sync-delay"

// Config says how to reach a primary.
type Config struct {
	Address        string
	User, Password string
	// ListeningPort is what the primary shows as this replica's port, if not 0.
	ListeningPort int
	// SnapshotOnly tells a primary that understands it to keep no stream for this replica.
	SnapshotOnly bool
	// FromDisk makes the primary save the snapshot as its own file first. Unlike one
	// sent from memory, that begins without waiting for further replicas.
	FromDisk bool
	// Timeout bounds each wait for the primary. Zero means defaultTimeout.
	Timeout time.Duration
	// TLS secures the connection, unless it is nil or Dial is set.
	TLS *tls.Config
	// Dial replaces a connection over TCP, or to a Unix socket's path.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Acknowledged returns the offset to report, and is called from any goroutine.
	// If it is nil the link reports 0, and so never satisfies a WAIT for a write.
	Acknowledged func() int64
}

// Position is a point in a primary's history: the stream's bytes up to Offset
// lie before it. The zero value is no point at all.
type Position struct {
	ID     string
	Offset int64
}

// DeniedError means that the primary will not serve this replica until somebody
// changes its credentials or settings.
type DeniedError struct {
	Command string
	Reply   resp.ServerError
}

func (e *DeniedError) Error() string {
	return fmt.Sprintf("replication is denied: %s answered %q", e.Command, string(e.Reply))
}

// Connect asks a primary for its stream after from, or for a snapshot if it
// cannot give that. The link lasts until it is closed or ctx ends.
func Connect(ctx context.Context, config Config, from Position) (*Link, error) {
	if config.Timeout == 0 {
		config.Timeout = defaultTimeout
	}
	if config.Dial == nil {
		config.Dial = config.dial
	}
	dialing, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	conn, err := config.Dial(dialing, config.Address)
	if err != nil {
		return nil, err
	}
	l := newLink(ctx, conn, config)
	if err := l.introduce(config); err != nil {
		l.Close()
		return nil, err
	}
	if err := l.synchronize(from); err != nil {
		l.Close()
		return nil, err
	}
	// A primary closes a snapshot-only link once its kernel has taken the last byte. Anything
	// sent to it then draws a reset, and the part that was still on its way is lost.
	if !config.SnapshotOnly {
		l.reporter.Go(l.report)
	}
	return l, nil
}

func (c Config) dial(ctx context.Context, address string) (net.Conn, error) {
	network := "tcp"
	if strings.HasPrefix(address, "/") {
		network = "unix"
	}
	return tlsconn.Dial(ctx, network, address, c.TLS)
}

func (l *Link) introduce(config Config) error {
	var commands [][]string
	switch {
	case config.User != "":
		commands = append(commands, []string{"AUTH", config.User, config.Password})
	case config.Password != "":
		commands = append(commands, []string{"AUTH", config.Password})
	}
	if config.ListeningPort != 0 {
		commands = append(commands, []string{"REPLCONF", "listening-port", strconv.Itoa(config.ListeningPort)})
	}
	capabilities := []string{"REPLCONF", "capa", "psync2"}
	if !config.FromDisk {
		capabilities = append(capabilities, "capa", "eof")
	}
	for _, command := range append(commands, capabilities) {
		if _, err := l.ask(command...); err != nil {
			return err
		}
	}
	if config.SnapshotOnly {
		if err := l.offer("rdb-only", "1"); err != nil {
			return err
		}
	}
	// Valkey keeps its own types from a replica that names no version.
	return l.offer("version", "9.0.0")
}

// offer sets an option that not every primary knows.
func (l *Link) offer(option, value string) error {
	_, err := l.ask("REPLCONF", option, value)
	if _, isRefusal := errors.AsType[*DeniedError](err); isRefusal {
		return nil
	}
	return err
}

func (l *Link) synchronize(from Position) error {
	id, next := "?", "-1"
	if from.ID != "" {
		id, next = from.ID, strconv.FormatInt(from.Offset+1, 10)
	}
	reply, err := l.ask("PSYNC", id, next)
	if err != nil {
		return err
	}
	switch words := strings.Split(reply, " "); {
	case words[0] == "+CONTINUE" && from.ID != "":
		if l.Start = from; len(words) > 1 {
			l.Start.ID = words[1]
		}
		l.beginStream()
		return nil
	case words[0] == "+FULLRESYNC" && len(words) == 3:
		if offset, ok := resp.ParseInt([]byte(words[2])); ok && offset >= 0 {
			l.Full, l.Start = true, Position{words[1], offset}
			return nil
		}
	}
	return fmt.Errorf("PSYNC answered %.100q", reply)
}

// ask sends a command whose reply is one line.
func (l *Link) ask(command ...string) (string, error) {
	if _, err := l.conn.Write(resp.AppendCommand(nil, command...)); err != nil {
		return "", err
	}
	line, err := l.readLine()
	if err != nil {
		return "", fmt.Errorf("waiting for the reply to %s: %w", command[0], err)
	}
	refusal, isError := strings.CutPrefix(line, "-")
	if !isError {
		return line, nil
	}
	// A server that does not know AUTH quotes the password.
	refusal, _, _ = strings.Cut(refusal, ", with args beginning with")
	if isPassing(refusal) {
		return "", fmt.Errorf("%s: %w", command[0], resp.ServerError(refusal))
	}
	return "", &DeniedError{command[0], resp.ServerError(refusal)}
}

// isPassing reports whether a later attempt may not meet this refusal.
func isPassing(refusal string) bool {
	for _, start := range []string{"LOADING", "NOMASTERLINK", "MASTERDOWN", "BUSY", "ERR max number of clients", "ERR BGSAVE failed"} {
		if strings.HasPrefix(refusal, start) {
			return true
		}
	}
	return false
}
