package backend

import "keyway/backend/internal/clock"

// usedMemoryBytes is what maxmemory limits.
func (s *Server) usedMemoryBytes() int64 { return int64(s.keyspace.MemoryBytes()) }

// overheadBytes is the part of the used memory that is not keys and values.
func (s *Server) overheadBytes() int64 {
	total := s.keyspace.FixedBytes()
	for index := range s.keyspace.Databases() {
		table, deadlines := s.keyspace.DB(index).OverheadBytes()
		total += table + deadlines
	}
	return int64(total)
}

func (s *Server) clientBytes() (total int64) {
	for _, c := range s.clients {
		total += int64(c.bufferedBytes())
	}
	return total
}

func (s *Server) isOverMemory() bool {
	return s.settings.MaxMemoryBytes > 0 && s.usedMemoryBytes() > s.settings.MaxMemoryBytes
}

// makeRoom evicts keys until memory is within maxmemory. It reports false if that
// cannot be done. A backlog, as after maxmemory was lowered, is worked off in slices;
// but growth since the last call is always paid for, so the backlog never grows.
func (s *Server) makeRoom() bool {
	defer s.tolerateMemory()
	end := s.clock.Elapsed + clock.SliceBudget
	for evicted := 1; s.isOverMemory(); evicted++ {
		if !s.mayDropKeys() {
			return true // Writes wait for a pause to end and are judged then; a replica's are its primary's.
		}
		if !s.keyspace.Evict() {
			return false
		}
		if evicted%keysPerClockRead == 0 && s.usedMemoryBytes() <= s.upkeep.toleratedBytes && s.clock.Read() > end {
			s.upkeep.reclaim.Reset(0)
			break
		}
	}
	return true
}

func (s *Server) tolerateMemory() { s.upkeep.toleratedBytes = s.usedMemoryBytes() }
