package persist

import (
	"strconv"
	"time"

	"keyway/backend/internal/persist/snapshot"
	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
)

// The auxiliary fields of a snapshot that the store reads back. All but the last are Redis's.
const (
	auxHistoryID    = "repl-id"
	auxOffset       = "repl-offset"
	auxStreamDB     = "repl-stream-db"
	auxStartedEmpty = "keyway-started-empty"
)

// Origin is where in a replication stream a snapshot was taken. ID is empty if in none.
type Origin struct {
	ID     string
	Offset int64
	// StreamDB is the database that the stream had selected.
	StreamDB int
	// StartedEmpty is true of a primary whose data all dates from its current run.
	StartedEmpty bool
}

func (s *Storage) auxFields(p purpose) (fields []snapshot.AuxField) {
	add := func(name, text string) { fields = append(fields, snapshot.AuxField{Name: name, Text: text}) }
	add("redis-ver", command.RedisVersion)
	add("ctime", strconv.FormatInt(int64(s.Clock.Unix()/time.Second), 10))
	add("used-mem", strconv.Itoa(s.Keyspace.MemoryBytes()))
	if p == forRewrite {
		add("aof-base", "1")
	} else if origin := s.Origin(); origin.ID != "" {
		add(auxHistoryID, origin.ID)
		add(auxOffset, strconv.FormatInt(origin.Offset, 10))
		add(auxStreamDB, strconv.Itoa(origin.StreamDB))
		if p == forReplicas && origin.StartedEmpty {
			add(auxStartedEmpty, "1")
		}
	}
	return fields
}

func (o *Origin) read(field *rdb.Record) {
	switch text := string(field.Text); string(field.Name) {
	case auxHistoryID:
		o.ID = text
	case auxOffset:
		o.Offset, _ = strconv.ParseInt(text, 10, 64)
	case auxStreamDB:
		o.StreamDB, _ = strconv.Atoi(text)
	case auxStartedEmpty:
		o.StartedEmpty = true
	}
}
