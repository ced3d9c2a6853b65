package backend

import (
	"strconv"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/script"
)

// observer is where the mutation path leaves the keyspace: everything that must
// follow a change to a key is called from here, and from nowhere else.
type observer struct{ server *Server }

// KeyEvent implements [keyspace.Observer].
func (o observer) KeyEvent(db *keyspace.DB, key []byte, event keyspace.Event) {
	s := o.server
	switch {
	case event.Class&(keyspace.Expired|keyspace.Evicted) != 0:
		s.effects.AddUnasked(db.Index(), "DEL", key)
	case event.Class != keyspace.Missed:
		s.effects.NoteChange()
	}
	if event.IsChange() {
		if len(s.watchers) > 0 {
			s.markWatchersDirty(dbKey{db.Index(), string(key)})
		}
		if len(s.waiting.queues) > 0 {
			s.waiting.markReady(dbKey{db.Index(), string(key)})
		}
		if s.tracking.clients > 0 {
			s.invalidate(key, event)
		}
	}
	if s.settings.Notifications.Classes&event.Class != 0 && !s.storage.IsLoading() {
		s.notify(db, key, event)
	}
}

// Replaced implements [keyspace.Observer].
func (o observer) Replaced(db, former *keyspace.DB) {
	s := o.server
	s.effects.NoteChange()
	affected := func(k dbKey) bool {
		return k.db == db.Index() && (db.Holds([]byte(k.key)) || former.Holds([]byte(k.key)))
	}
	for k := range s.watchers {
		if affected(k) {
			s.markWatchersDirty(k)
		}
	}
	for k := range s.waiting.queues {
		if affected(k) {
			s.waiting.markReady(k)
		}
	}
	s.tracking.hasLostAll = s.tracking.clients > 0
}

func (s *Server) notify(db *keyspace.DB, key []byte, event keyspace.Event) {
	if s.pubSub.isSilent() {
		return
	}
	suffix := strconv.Itoa(db.Index()) + "__:"
	if s.settings.Notifications.ByKey {
		s.publish(append([]byte("__keyspace@"+suffix), key...), []byte(event.Name))
	}
	if s.settings.Notifications.ByEvent {
		s.publish([]byte("__keyevent@"+suffix+event.Name), key)
	}
}

// dbKey names a key across databases.
type dbKey struct {
	db  int
	key string
}

// chooseTargets follows any change to the role, the history or the log.
func (s *Server) chooseTargets() {
	s.effects.Targets = 0
	if s.storage.HasLog() {
		s.effects.Targets |= script.ToFile
	}
	if s.replication.IsRecording() {
		s.effects.Targets |= script.ToReplicas
	}
	// Clients that write to a common file or stream gain from sharing a round.
	s.loop.SetEager(s.effects.Targets == 0)
	s.chooseExpiryRule()
}

// propagate passes a unit of effects on to the append-only file and the replicas.
func (s *Server) propagate(unit *effects.Unit) {
	c := s.current
	switch {
	case s.effects.Targets&script.ToFile == 0:
	case c == nil || c.IsReplaying:
		s.storage.Append(unit, nil)
	case s.storage.Append(unit, c.conn):
		c.loggedUpTo = s.storage.LogEnd()
	}
	if s.effects.Targets&script.ToReplicas != 0 {
		if offset := s.replication.Append(unit); c != nil {
			c.replicatedUpTo = offset
		}
	}
}
