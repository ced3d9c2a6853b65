package proxy

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	defaultSlowerThan    = 10 * time.Millisecond
	defaultSlowLogLength = 128
	maxSlowLogLength     = 100_000
	defaultSlowLogCount  = 10
	// excerptBytes is how much of every request is kept in case it turns out slow.
	excerptBytes = 96
)

// slowLog holds the commands whose replies took longest, counted from the
// proxy's reading the request to its having the reply. All loops share it.
type slowLog struct {
	slowerThanMicroseconds atomic.Int64 // -1 turns the log off
	maxLength              atomic.Int64

	mutex   sync.Mutex
	entries [][]byte // encoded, oldest first
	nextID  int64
}

func (s *slowLog) wants(latency time.Duration) bool {
	return uint64(latency/time.Microsecond) >= uint64(s.slowerThanMicroseconds.Load())
}

func (s *slowLog) add(r *request, latency time.Duration) {
	if r.spec.Flags.Has(command.SkipSlowlog|command.Blocking) || r.spec.Name == "wait" || r.spec.Name == "waitaof" {
		return
	}
	c := r.client
	details := resp.AppendInt(resp.AppendInt(nil, c.pool.worker.loop.Now().Unix()), latency.Microseconds())
	details = resp.AppendCommand(details, excerptWords(r.spec, r.excerpt[:r.excerptSize])...)
	details = appendStrings(details, c.address(), c.name)

	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.entries = append(s.entries, append(resp.AppendInt(resp.AppendArrayHeader(nil, 6), s.nextID), details...))
	s.entries = s.entries[max(0, len(s.entries)-int(s.maxLength.Load())):]
	s.nextID++
}

// excerptWords decodes the start of a canonical request, and says what is missing.
func excerptWords(spec *command.Spec, excerpt []byte) (words []string) {
	count, rest := resp.Header(excerpt)
	for len(words) < count && slices.Contains(rest, '\n') {
		length, text := resp.Header(rest)
		if length > len(text) {
			words = append(words, fmt.Sprintf("%s... (%d more bytes)", text, length-len(text)))
			break
		}
		words, rest = append(words, string(text[:length])), text[min(length+len("\r\n"), len(text)):]
	}
	redact(spec, words)
	if len(words) < count {
		words = append(words, fmt.Sprintf("... (%d more arguments)", count-len(words)))
	}
	return words
}

// redact hides the arguments of a command that may carry a password.
func redact(spec *command.Spec, words []string) {
	shown := len(words)
	switch {
	case spec.Name == "auth", spec == command.ByID(command.Other): // An unknown command may be a misspelt AUTH.
		shown = 1
	case spec.Name == "hello", spec.Name == "config|set", spec.Name == "acl|dryrun", spec.Route == command.RouteRefused:
		shown = 2
	}
	for i := shown; i < len(words); i++ {
		words[i] = "(redacted)"
	}
}

func (s *slowLog) answer(cmd call) []byte {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch cmd.spec.Name {
	case "slowlog|len":
		return intReply(len(s.entries))
	case "slowlog|reset":
		s.entries = nil
		return replyOK
	}
	count, ok := int64(defaultSlowLogCount), true
	if len(cmd.args) > 3 {
		return errorReply(command.BadSubcommand(cmd.spec, cmd.args).Error())
	}
	if len(cmd.args) == 3 {
		count, ok = resp.ParseInt(cmd.args[2])
	}
	if !ok || count < -1 {
		return errorReply("ERR count should be greater than or equal to -1")
	}
	newest := s.entries
	if count >= 0 {
		newest = newest[max(0, int64(len(newest))-count):]
	}
	reply := resp.AppendArrayHeader(nil, len(newest))
	for _, entry := range slices.Backward(newest) {
		reply = append(reply, entry...)
	}
	return reply
}
