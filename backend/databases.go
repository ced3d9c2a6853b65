package backend

// dbKey names a key across databases.
type dbKey struct {
	db  int
	key string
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
