package proxy

import "slices"

// mustShare reports whether the client is held to fairWindow. Links are first in, first
// out, so all that it has sent stands before the next request of every other client.
// A distant shard needs the whole window to be kept busy.
func (c *client) mustShare() bool {
	return len(c.pool.clients) > 1 && !slices.ContainsFunc(c.pool.shards, (*shard).distant)
}

func (s *shard) distant() bool {
	return slices.ContainsFunc(s.shared, func(l *link) bool { return l != nil && l.learned.answered && !l.learned.isNearby() })
}
