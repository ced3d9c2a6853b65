package proxy

import (
	"errors"

	"keyway/conf"
	"keyway/internal/resp"
	"keyway/internal/shape"
	"keyway/router"
)

// lane is the connection state that a link and its clients have in common.
type lane struct {
	protocol resp.Protocol
	// database is as the client numbers it; see shard.database.
	database int
}

var defaultLane = lane{protocol: resp.RESP2}

func (l lane) index() int { return 2*l.database + int(l.protocol-resp.RESP2) }

// sharedLinks are the links to one server that all of a loop's clients use, by
// lane index. Each is made on first use.
type sharedLinks []*link

func (links *sharedLinks) in(l lane, s *shard, r *replica) *link {
	if index := l.index(); index < len(*links) && (*links)[index] != nil {
		return (*links)[index]
	}
	return links.add(l, s, r)
}

func (links *sharedLinks) add(l lane, s *shard, r *replica) *link {
	if missing := l.index() + 1 - len(*links); missing > 0 {
		*links = append(*links, make([]*link, missing)...)
	}
	added := r.newLink(s, l)
	added.stateless, (*links)[l.index()] = true, added
	added.leaving = s.retired && s.pool.cluster != nil // A task may still have the shard in hand.
	return added
}

// shard is one loop's links to a shard.
type shard struct {
	pool    *pool
	index   int // in the pool
	name    string
	address conf.Address
	runID   string // see [conf.Shard]
	// failsOver means that another server may take the primary's place. It stays
	// set, since a shard that has lost its last replica may be given the next.
	failsOver bool
	replicas  []*replica
	lagWatch  *lagWatch // on the first loop only

	shared sharedLinks
	// confirming links are apart because WAIT blocks whatever follows it.
	confirming sharedLinks
	idle       []*link // private links without a client
	links      map[*link]struct{}
	signals    *signals // made on first use

	// The links for hot keys: to the copies by protocol, and the keeper's by database.
	copyLinks  [2]*link
	lookouts   map[int]*link
	settlement *settlement

	// part is the shard's place in the fan-out being planned, if it has one.
	part int

	shedder *shape.Shedder // nil unless the pool sheds
	breaker breaker

	// down means that the last thing a link did was fail.
	down    bool
	retired bool
	downLog logLimiter
	// downLogged keeps a shard that flaps from filling the log with its recoveries.
	downLogged bool
	stats      ShardStats // the counters only
}

func newShard(p *pool, config conf.Shard) *shard {
	s := &shard{pool: p, name: config.Name, address: config.Primary, links: map[*link]struct{}{}, lookouts: map[int]*link{}}
	s.resetShedder()
	return s
}

// database is the number on the shard of a lane's database.
func (s *shard) database(l lane) int { return s.pool.config.Database + l.database }

// owns tells the shard's keys from strays, such as those that a move has not swept yet.
func (s *shard) owns(key []byte) bool {
	return s.pool.placement.Shard(key) == s.index || s.pool.hasNoStrays()
}

// hasNoStrays reports whether a key can be read on whichever shard has it.
func (p *pool) hasNoStrays() bool { return p.placement.Strategy() == router.Random || p.cluster != nil }

// sharedLink returns the link that all of the loop's clients in a lane use.
func (s *shard) sharedLink(l lane) *link { return s.shared.in(l, s, nil) }

var errShardRetired = errors.New("it no longer serves this pool")

// retire closes the links to a shard that has left the pool.
func (s *shard) retire() {
	s.retired = true
	for l := range s.links {
		if s.pool.cluster == nil || !l.leave() {
			l.leaving = s.pool.cluster != nil && l.stateless
			l.fail(errShardRetired)
		}
	}
}

// failed notes that a link to the shard broke while it was needed.
func (s *shard) failed(cause error) {
	if s.downLog.allow(s.pool.worker.loop) {
		s.pool.logger.Warn("shard is not answering", "shard", s.name, "address", s.address.String(), "error", cause)
		s.downLogged = true
	}
	s.down = true
	if s.pool.cluster != nil {
		s.pool.cluster.doubt("")
	}
	if s.pool.ejector != nil {
		s.pool.countFailure(s)
	}
}

// recovered notes the first reply after a failure.
func (s *shard) recovered() {
	s.down = false
	s.closeBreaker()
	if s.downLogged {
		s.pool.logger.Info("shard is answering again", "shard", s.name)
		s.downLogged = false
	}
	if s.pool.ejector != nil {
		s.pool.ejector.countSuccess(s.index)
	}
}
