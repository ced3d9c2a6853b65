package backend

import (
	"maps"
	"math"
	"slices"
	"strings"

	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/tracking"
)

// trackingTable tells clients when keys that they may have cached change. As in
// Redis it goes by a key's name alone, in whichever database.
type trackingTable struct {
	clients int
	// readers holds the sorted IDs of those who have read a key since it last
	// changed. An ID may outlive its client.
	readers    map[string][]int64
	items      int                   // the IDs in readers
	broadcasts map[string]*broadcast // by prefix
	keyIndexes []int                 // scratch
	// hasLostAll is set while a flush or a swap has yet to be announced.
	hasLostAll bool
}

// broadcast gathers a round's changes under one prefix.
type broadcast struct {
	listeners clientSet
	// changedBy holds who changed each key, or nil if that was not one client.
	changedBy map[string]*client
}

func newTrackingTable() trackingTable {
	return trackingTable{readers: map[string][]int64{}, broadcasts: map[string]*broadcast{}}
}

func (c *client) trackReads(spec *command.Spec, args [][]byte) {
	if !c.tracking.wantsReads() || spec.Group == "scripting" { // A script's own commands count instead.
		return
	}
	t := &c.server.tracking
	t.keyIndexes = spec.KeyIndexes(t.keyIndexes[:0], args)
	for _, index := range t.keyIndexes {
		ids := t.readers[string(args[index])]
		if place, known := slices.BinarySearch(ids, c.id); !known {
			t.readers[string(args[index])] = slices.Insert(ids, place, c.id)
			t.items++
		}
	}
	c.server.limitTracking(len(t.keyIndexes) + 1)
}

// limitTracking forgets up to count keys while there are too many, and tells
// their readers to forget them too.
func (s *Server) limitTracking(count int) {
	limit := s.settings.MaxTrackedKeys
	if limit == 0 || int64(len(s.tracking.readers)) <= limit {
		return
	}
	for key := range s.tracking.readers {
		s.invalidateReaders(key, nil)
		if count--; count == 0 || int64(len(s.tracking.readers)) <= limit {
			return
		}
	}
}

func (s *Server) invalidate(key []byte, event keyspace.Event) {
	author := s.current
	if event.Class&(keyspace.Expired|keyspace.Evicted) != 0 {
		author = nil
	}
	for prefix, b := range s.tracking.broadcasts {
		if len(key) < len(prefix) || string(key[:len(prefix)]) != prefix {
			continue
		}
		if earlier, again := b.changedBy[string(key)]; again && earlier != author {
			b.changedBy[string(key)] = nil
		} else {
			b.changedBy[string(key)] = author
		}
	}
	if _, wasRead := s.tracking.readers[string(key)]; wasRead {
		s.invalidateReaders(string(key), author)
	}
}

func (s *Server) invalidateReaders(key string, author *client) {
	for _, id := range s.tracking.readers[key] {
		if c := s.clients[id]; c != nil && c.tracking != nil && !c.tracking.Broadcast && !c.ignores(author) {
			c.sendInvalidation([]string{key})
		}
	}
	s.tracking.items -= len(s.tracking.readers[key])
	delete(s.tracking.readers, key)
}

func (c *client) ignores(author *client) bool { return c.tracking.NoLoop && author == c }

// invalidateAll follows a command that has replaced whole databases, and
// sends one message however many they were.
func (s *Server) invalidateAll() {
	s.tracking.hasLostAll, s.tracking.readers, s.tracking.items = false, map[string][]int64{}, 0
	for _, c := range s.clients {
		if c.tracking != nil {
			c.sendInvalidation(nil)
		}
	}
}

// broadcastInvalidations runs at the end of each round.
func (s *Server) broadcastInvalidations() {
	if s.tracking.clients == 0 {
		return
	}
	for _, b := range s.tracking.broadcasts {
		if len(b.changedBy) == 0 {
			continue
		}
		changed := slices.Sorted(maps.Keys(b.changedBy))
		for c := range b.listeners {
			keys := slices.DeleteFunc(slices.Clone(changed), func(key string) bool { return c.ignores(b.changedBy[key]) })
			if len(keys) > 0 {
				c.sendInvalidation(keys)
			}
		}
		b.changedBy = map[string]*client{}
	}
}

// sendInvalidation names keys, or with nil all keys, to c or to the client that
// it redirects to.
func (c *client) sendInvalidation(keys []string) {
	target := c
	if id := c.tracking.Redirect; id != 0 {
		if target = c.server.clients[id]; target == nil {
			c.reportBrokenRedirect()
			return
		}
	}
	target.push(func(w *reply.Writer) {
		switch {
		case w.Protocol == resp.RESP3:
			w.Push(2)
			w.String("invalidate")
		case c.tracking.Redirect != 0 && target.subscriptions.total > 0:
			w.Push(3)
			w.String("message")
			w.String("__redis__:invalidate")
		default:
			return // RESP2 has no other way to carry it.
		}
		if keys == nil {
			w.Null()
		} else {
			w.Strings(keys...)
		}
	})
}

func (c *client) reportBrokenRedirect() {
	c.tracking.RedirectBroken = true
	if c.Reply.Protocol == resp.RESP3 {
		c.push(func(w *reply.Writer) {
			w.Push(2)
			w.IntField("tracking-redir-broken", c.tracking.Redirect)
		})
	}
}

func trackingCommands() handlers {
	return handlers{
		"client|tracking":     clientTracking,
		"client|caching":      clientCaching,
		"client|getredir":     clientGetRedir,
		"client|trackinginfo": clientTrackingInfo,
	}
}

// trackingOptions is the state of a client that has turned tracking on.
type trackingOptions struct {
	tracking.Options
	// isExcepted is set by CLIENT CACHING for the next command or transaction.
	isExcepted bool
}

// inForce is nil for a client that does not track.
func (o *trackingOptions) inForce() *tracking.Options {
	if o == nil {
		return nil
	}
	return &o.Options
}

func (o *trackingOptions) wantsReads() bool {
	return !o.Broadcast && (!o.OptIn || o.isExcepted) && (!o.OptOut || !o.isExcepted)
}

func (o *trackingOptions) afterCommand(c *client, spec *command.Spec) {
	if c.transaction.state == noTransaction && !strings.HasPrefix(spec.Name, "client|") {
		o.isExcepted = false
	}
}

func clientTracking(c *client, args [][]byte) error {
	wanted, err := tracking.Parse(args[3:], func(id int64) bool { return c.server.clients[id] != nil })
	switch {
	case err != nil:
		return err
	case command.Is(args[2], "off"):
		c.stopTracking()
	case !command.Is(args[2], "on"):
		return command.ErrSyntax
	default:
		if err := wanted.Check(c.tracking.inForce(), math.MaxInt); err != nil {
			return err
		}
		c.startTracking(&trackingOptions{Options: wanted})
	}
	c.Reply.OK()
	return nil
}

func (c *client) startTracking(wanted *trackingOptions) {
	t := &c.server.tracking
	if wanted.Broadcast && len(wanted.Prefixes) == 0 {
		wanted.Prefixes = []string{""}
	}
	for _, prefix := range wanted.Prefixes {
		if t.broadcasts[prefix] == nil {
			t.broadcasts[prefix] = &broadcast{clientSet{}, map[string]*client{}}
		}
		t.broadcasts[prefix].listeners[c] = struct{}{}
	}
	if c.tracking == nil {
		t.clients++
	} else {
		wanted.Prefixes = append(wanted.Prefixes, c.tracking.Prefixes...)
		wanted.isExcepted = c.tracking.isExcepted
	}
	slices.Sort(wanted.Prefixes)
	wanted.Prefixes = slices.Compact(wanted.Prefixes)
	c.tracking = wanted
}

func (c *client) stopTracking() {
	if c.tracking == nil {
		return
	}
	t := &c.server.tracking
	for _, prefix := range c.tracking.Prefixes {
		listeners := t.broadcasts[prefix].listeners
		delete(listeners, c)
		if len(listeners) == 0 {
			delete(t.broadcasts, prefix)
		}
	}
	c.tracking = nil
	if t.clients--; t.clients == 0 {
		t.readers = map[string][]int64{}
	}
}

func clientCaching(c *client, args [][]byte) error {
	if err := c.tracking.inForce().CheckCaching(args[2]); err != nil {
		return err
	}
	c.tracking.isExcepted = true
	c.Reply.OK()
	return nil
}

func clientGetRedir(c *client, _ [][]byte) error {
	c.Reply.Int64(c.tracking.inForce().RedirectID())
	return nil
}

func clientTrackingInfo(c *client, _ [][]byte) error {
	c.Reply.Bytes = c.tracking.inForce().AppendInfo(c.Reply.Bytes, c.Reply.Protocol, c.tracking != nil && c.tracking.isExcepted)
	return nil
}
