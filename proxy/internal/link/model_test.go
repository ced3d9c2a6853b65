package link_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit/proxytest"
)

// ledger is what a run's servers have done, by the key of each command.
type ledger struct {
	mutex      sync.Mutex
	runs       map[string]int
	replicated map[string]bool
	faults     []string
}

func (l *ledger) fault(format string, args ...any) {
	l.faults = append(l.faults, fmt.Sprintf(format, args...))
}

// server is a Redis of one connection, whose every reply names the key that it is for.
type server struct {
	*ledger
	conn *net.UnixConn
	// refuses has it answer ASK for the keys that start with "moved", and imports has it take those after ASKING.
	refuses, imports bool

	database      string
	asking        bool
	loaded        bool
	queue         [][]string // nil outside a transaction
	doomed        bool
	sinceLastWait []string
}

// serve runs every command that arrives, even after it has stopped answering: when it has
// written budget bytes, or after so many commands. It then waits for resume before it reads on.
func (s *server) serve(budget, commands int, resume <-chan struct{}) {
	defer s.conn.Close()
	for requests := resp.NewClient(s.conn); ; commands-- {
		if commands == 0 {
			<-resume
			budget = 0
		}
		request, err := requests.Receive()
		if err != nil {
			return
		}
		s.mutex.Lock()
		reply := s.answer(proxytest.Texts(request))
		s.mutex.Unlock()
		_, _ = io.WriteString(s.conn, reply[:min(len(reply), budget)]) // The link may have gone.
		if budget -= min(len(reply), budget); budget == 0 {
			_ = s.conn.CloseWrite()
		}
	}
}

func keyOf(words []string) string {
	switch words[0] {
	case "GET", "INCR", "MGET", "MSET", "EXISTS":
		return words[1]
	case "EVAL_RO", "EVALSHA":
		return words[3]
	}
	return ""
}

func (s *server) answer(words []string) string {
	asking := s.asking
	s.asking = words[0] == "ASKING" || asking && (words[0] == "MULTI" || s.queue != nil && words[0] != "EXEC")
	switch {
	case strings.HasPrefix(keyOf(words), "moved") && (s.refuses || s.imports && !asking):
		s.doomed = s.queue != nil
		return "-ASK 1 127.0.0.1:1\r\n"
	case words[0] == "MULTI":
		s.queue, s.doomed = [][]string{}, false
		return "+OK\r\n"
	case words[0] == "EXEC":
		queue := s.queue
		if s.queue = nil; s.doomed {
			return "-EXECABORT Transaction discarded because of previous errors.\r\n"
		}
		results := fmt.Sprintf("*%d\r\n", len(queue))
		for _, queued := range queue {
			results += s.run(queued, true)
		}
		return results
	case s.queue != nil:
		s.queue = append(s.queue, words)
		return "+QUEUED\r\n"
	}
	return s.run(words, false)
}

func (s *server) run(words []string, inTransaction bool) string {
	key := keyOf(words)
	switch words[0] {
	case "PING":
		return proxytest.Bulk(words[1])
	case "SELECT":
		s.database = strings.TrimPrefix(words[1], "0")
	case "SCRIPT":
		s.loaded = true
	case "WAIT":
		for _, written := range s.sinceLastWait {
			s.replicated[written] = true
		}
		return ":1\r\n"
	}
	if key == "" || words[0] == "EXISTS" {
		return "+OK\r\n"
	}
	if strings.Contains(key, "transaction") != inTransaction || strings.Contains(key, "selecting") != (s.database != "") {
		s.fault("%s ran in database %q, and inside a transaction: %v", key, s.database, inTransaction)
	}
	if words[0] == "EVALSHA" && !s.loaded {
		return "-NOSCRIPT No matching script\r\n"
	}
	s.runs[key]++
	if s.sinceLastWait = append(s.sinceLastWait, key); strings.HasPrefix(words[0], "EVAL") {
		return "-ERR <" + key + ">\r\n+forged\r\n" // As Redis passes on error('...\r\n+forged').
	}
	return "+<" + key[:min(len(key), maxKeyBytes)] + ">\r\n"
}
