package transfer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"keyway/internal/redis/resp"
)

// maxSightingBytes bounds what a monitor keeps between two barriers.
const maxSightingBytes = 64 << 20

// monitored is a command that MONITOR has shown, with its name in lower case.
type monitored struct {
	database int
	args     [][]byte
}

// monitor collects the commands on a source that may change a key without being replicated.
type monitor struct {
	session resp.Session
	// tag begins the marks, which are arguments of INFO that tie the monitor to an offset.
	tag   string
	marks int
	// marked has a token if a mark has come since the last look.
	marked chan struct{}
	ended  chan struct{}

	mutex     sync.Mutex
	commands  []monitored
	heldBytes int
}

func (s *source) startMonitor() (*monitor, error) {
	c, err := s.Connect(s.life)
	if err != nil {
		return nil, err
	}
	// The session's own buffer would swallow the first commands with the reply.
	input := bufio.NewReaderSize(c, receiveBytes)
	var reply string
	if err = c.Send("MONITOR"); err == nil {
		reply, err = input.ReadString('\n')
	}
	if err == nil && reply != "+OK\r\n" {
		err = errors.New(reply)
	}
	if err == nil {
		err = c.SetDeadline(time.Time{})
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	m := &monitor{session: c, tag: rand.Text(), marked: make(chan struct{}, 1), ended: make(chan struct{})}
	go func() {
		defer close(m.ended)
		defer c.Close()
		for m.readLine(input) {
			continue
		}
	}()
	return m, nil
}

func (m *monitor) close() {
	m.session.Close()
	<-m.ended
}

// readLine reports whether the monitor can go on. A line is: +TIME [DATABASE CLIENT] "NAME" "ARG" ...
func (m *monitor) readLine(input *bufio.Reader) bool {
	line, err := input.ReadSlice('\n')
	_, rest, _ := bytes.Cut(line, []byte(`] "`))
	name, _, _ := bytes.Cut(rest, []byte(`"`))
	wanted := mayGoUnreplicated(name) || is(name, "info") && bytes.Contains(rest, []byte(m.tag))
	for !wanted && errors.Is(err, bufio.ErrBufferFull) {
		_, err = input.ReadSlice('\n')
	}
	if err != nil || !wanted {
		return err == nil
	}
	seen, ok := parseMonitored(string(line))
	if !ok {
		return false
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.commands, m.heldBytes = append(m.commands, seen), m.heldBytes+len(line)
	if is(seen.args[0], "info") {
		select {
		case m.marked <- struct{}{}:
		default:
		}
	}
	return m.heldBytes <= maxSightingBytes
}

func parseMonitored(line string) (seen monitored, ok bool) {
	_, origin, _ := strings.Cut(line, " [")
	digits, _, _ := strings.Cut(origin, " ")
	seen.database = parseNumber([]byte(digits))
	rest := line[strings.Index(line, `] "`)+1:]
	for strings.HasPrefix(rest, " ") {
		quoted, err := strconv.QuotedPrefix(rest[1:])
		if err != nil {
			return seen, false
		}
		arg, _ := strconv.Unquote(quoted)
		seen.args, rest = append(seen.args, []byte(arg)), rest[1+len(quoted):]
	}
	seen.args[0] = bytes.ToLower(seen.args[0])
	return seen, true
}

func (m *monitor) nextMark() string {
	m.marks++
	return m.tag + strconv.Itoa(m.marks)
}

var errMonitorEnded = errors.New("the monitor has ended")

// takeUntil returns what the source ran before a mark, and after the last one taken.
func (m *monitor) takeUntil(ctx context.Context, mark string) ([]monitored, error) {
	for {
		if taken, found := m.take(mark); found {
			return taken, nil
		}
		select {
		case <-m.marked:
		case <-m.ended:
			return nil, errMonitorEnded
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (m *monitor) take(mark string) (taken []monitored, found bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	at := slices.IndexFunc(m.commands, func(seen monitored) bool { return string(seen.args[len(seen.args)-1]) == mark })
	if at < 0 {
		return nil, false
	}
	taken, m.commands, m.heldBytes = m.commands[:at], slices.Clone(m.commands[at+1:]), 0
	return taken, true
}
