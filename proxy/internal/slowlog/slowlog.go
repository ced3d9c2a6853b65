// Package slowlog is the proxy's SLOWLOG: the commands whose replies took longest,
// counted from the proxy's reading the request to its having the reply.
package slowlog

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/tuning"
)

const (
	// MaxLength is the most entries that a log can be set to keep.
	MaxLength = 100_000

	defaultSlowerThan = 10 * time.Millisecond
	defaultLength     = 128
	defaultCount      = 10
)

// Entry is a slow command.
type Entry struct {
	ID       int64
	Time     time.Time
	Duration time.Duration
	// Words are the start of the command, without any password. They may be any bytes.
	Words                     []string
	ClientAddress, ClientName string
}

// record is an entry without its words, which are made only if it is read: under overload every request is slow.
type record struct {
	Entry
	spec    *command.Spec
	excerpt string
}

// Log is shared by all loops.
type Log struct {
	SlowerThanMicroseconds atomic.Int64 // -1 turns the log off
	Length                 atomic.Int64

	mutex   sync.Mutex
	entries []record // oldest first
	nextID  int64
}

// SetDefaults gives the log Redis's settings.
func (l *Log) SetDefaults() {
	l.SlowerThanMicroseconds.Store(defaultSlowerThan.Microseconds())
	l.Length.Store(defaultLength)
}

// Configure takes on one of CONFIG SET's values, if that is the log's.
func (l *Log) Configure(name, value string) {
	switch number, ok := resp.ParseInt([]byte(value)); {
	case ok && name == tuning.SlowerThan:
		l.SlowerThanMicroseconds.Store(number)
	case ok && name == tuning.SlowLogLength:
		l.Length.Store(number)
	}
}

// Add gives an entry its ID, and the words that a request starts with. It keeps times as precisely as SLOWLOG shows them.
func (l *Log) Add(e Entry, spec *command.Spec, excerpt []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	e.ID, e.Time, e.Duration = l.nextID, time.Unix(e.Time.Unix(), 0), e.Duration.Truncate(time.Microsecond)
	l.entries = append(l.entries, record{e, spec, string(excerpt)})
	l.entries = l.entries[max(0, len(l.entries)-int(l.Length.Load())):]
	l.nextID++
}

// Latest returns up to limit entries, the latest first.
func (l *Log) Latest(limit int) []Entry {
	l.mutex.Lock()
	records := slices.Clone(l.entries[max(0, len(l.entries)-limit):])
	l.mutex.Unlock()
	latest := make([]Entry, 0, len(records))
	for _, r := range slices.Backward(records) {
		r.Words = Words(r.spec, []byte(r.excerpt))
		latest = append(latest, r.Entry)
	}
	return latest
}

// Reply answers SLOWLOG GET, LEN and RESET.
func (l *Log) Reply(spec *command.Spec, args [][]byte) []byte {
	if spec.Name == "slowlog|get" {
		return l.get(spec, args)
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if spec.Name == "slowlog|len" {
		return resp.AppendInt(nil, int64(len(l.entries)))
	}
	l.entries = nil
	return resp.AppendSimple(nil, "OK")
}

func (l *Log) get(spec *command.Spec, args [][]byte) []byte {
	count, ok := int64(defaultCount), true
	if len(args) == 3 {
		count, ok = resp.ParseInt(args[2])
	}
	switch {
	case len(args) > 3:
		return resp.AppendError(nil, command.BadSubcommand(spec, args).Error())
	case !ok || count < -1:
		return resp.AppendError(nil, "ERR count should be greater than or equal to -1")
	case count == -1:
		count = MaxLength
	}
	entries := l.Latest(int(min(count, MaxLength)))
	reply := resp.AppendArrayHeader(nil, len(entries))
	for _, e := range entries {
		reply = resp.AppendInt(resp.AppendArrayHeader(reply, 6), e.ID)
		reply = resp.AppendInt(resp.AppendInt(reply, e.Time.Unix()), e.Duration.Microseconds())
		reply = resp.AppendCommand(reply, e.Words...)
		reply = resp.AppendBulkString(resp.AppendBulkString(reply, e.ClientAddress), e.ClientName)
	}
	return reply
}
