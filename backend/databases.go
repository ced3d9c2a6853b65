package backend

import (
	"math"

	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
)

// dbKey names a key across databases.
type dbKey struct {
	db  int
	key string
}

func (s *Server) parseDB(arg []byte) (*keyspace.DB, error) {
	index, err := parseBetween(arg, math.MinInt32, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= s.keyspace.Databases() {
		return nil, command.ErrNoSuchDatabase
	}
	return s.keyspace.DB(index), nil
}

func (s *Server) keyCount() (count int64) {
	for index := range s.keyspace.Databases() {
		count += int64(s.keyspace.DB(index).Len())
	}
	return count
}

func (s *Server) flushDatabases() {
	for index := range s.keyspace.Databases() {
		s.keyspace.DB(index).Flush()
	}
}

// dropData removes every key and library.
func (s *Server) dropData() {
	s.flushDatabases()
	s.scripts.engine.FlushLibraries()
}
