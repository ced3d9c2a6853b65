package backend

import (
	"strconv"
	"time"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/history"
	"keyway/backend/internal/snapshot"
	"keyway/internal/rdb"
)

// The notes in a snapshot that the store reads back. All but the last are Redis's.
const (
	noteHistoryID    = "repl-id"
	noteOffset       = "repl-offset"
	noteStreamDB     = "repl-stream-db"
	noteStartedEmpty = "keyway-started-empty"
)

func (s *Server) snapshotNotes(p purpose) (notes []snapshot.Note) {
	note := func(name, text string) { notes = append(notes, snapshot.Note{Name: name, Text: text}) }
	note("redis-ver", redisVersion)
	note("ctime", strconv.FormatInt(int64(s.clock.unix()/time.Second), 10))
	note("used-mem", strconv.FormatInt(s.usedMemoryBytes(), 10))
	switch r := &s.replication; {
	case p == forRewrite:
		note("aof-base", "1")
	case r.history.IsRecording():
		r.selection = effects.Selection{} // A primary's stream must say its database anew.
		note(noteHistoryID, r.history.End.ID)
		note(noteOffset, strconv.FormatInt(r.history.End.Offset, 10))
		note(noteStreamDB, strconv.Itoa(r.streamDB))
		if p == forReplicas && r.startedEmpty {
			note(noteStartedEmpty, "1")
		}
	}
	return notes
}

// lineage is what a snapshot's notes say of the stream that it was taken from.
type lineage struct {
	history.Position
	streamDB     int
	startedEmpty bool
}

func (l *lineage) read(note *rdb.Record) {
	switch text := string(note.Text); string(note.Name) {
	case noteHistoryID:
		l.ID = text
	case noteOffset:
		l.Offset, _ = strconv.ParseInt(text, 10, 64)
	case noteStreamDB:
		l.streamDB, _ = strconv.Atoi(text)
	case noteStartedEmpty:
		l.startedEmpty = true
	}
}
