// Package survey looks at a pool's shards without changing them: how much memory each
// partition takes, what each server can do, and which keys lie on the wrong shard.
//
// It sends only reads, over connections of its own, at a bounded rate.
package survey

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/time/rate"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/login"
)

const (
	// DefaultKeys is the default of [Options.Keys].
	DefaultKeys = 500_000
	// DefaultKeysPerSecond keeps a survey of one shard to ten seconds.
	DefaultKeysPerSecond = 50_000

	maxShardsAtOnce = 32
	// maxBatchKeys keeps each request short, since the shard's clients wait behind it.
	maxBatchKeys = 256
)

// Options bound the work done on each shard. A zero field takes its default.
type Options struct {
	// Keys is about how many keys are looked at. A shard with more is sampled.
	Keys          int64 `json:"keys"`
	KeysPerSecond int   `json:"keys_per_second"`
}

// server is a connection to one shard, with what its INFO has said.
type server struct {
	resp.Session
	pool conf.Pool
	info resp.Info
}

// connect returns a connection that ends with ctx.
func connect(ctx context.Context, pool conf.Pool, address conf.Address) (*server, error) {
	dialing, cancel := context.WithTimeout(ctx, conns.ReplyTimeout)
	defer cancel()
	plain, err := (&net.Dialer{Timeout: conns.Timeout}).DialContext(dialing, string(address.Network), address.Addr)
	if err != nil {
		return nil, err
	}
	client, err := login.ToShards(pool).Open(dialing, plain, address)
	if err != nil {
		return nil, err
	}
	client.CloseWith(ctx)
	s := &server{Session: resp.Session{Client: client, Timeout: conns.ReplyTimeout}, pool: pool}
	if _, err = s.Do("CLIENT", "SETNAME", fence.ReaderName); err == nil || resp.IsRefusal(err) { // A shard may have CLIENT disabled.
		s.info, err = s.Info()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

type database struct {
	index int
	keys  int64
}

// databases lists those that hold keys and are the pool's. A pool that is tied to one
// database may share its servers with pools in others.
func (s *server) databases() (found []database, keys int64) {
	tied := s.pool.HasOneDatabase()
	for index, d := range resp.InfoDatabases(s.info) {
		if !tied || index == s.pool.Database {
			found, keys = append(found, database{index, d.Keys}), keys+d.Keys
		}
	}
	slices.SortFunc(found, func(a, b database) int { return a.index - b.index })
	return found, keys
}

// coverage says how much of a database a scan has seen.
type coverage struct {
	seen     int64
	complete bool
}

// scan visits the same fraction of every database in batches, leaving out hot-key copies,
// and calls finish after each database. A server scans in the order of a hash of its own, so
// the start of a scan is a fair sample of every partition.
func (s *server) scan(ctx context.Context, options Options, visit func(database, [][]byte) error, finish func(database, coverage)) error {
	perSecond := max(1, cmp.Or(options.KeysPerSecond, DefaultKeysPerSecond))
	limiter := rate.NewLimiter(rate.Limit(perSecond), min(maxBatchKeys, perSecond))
	databases, keys := s.databases()
	fraction := float64(cmp.Or(options.Keys, DefaultKeys)) / float64(keys)
	for _, d := range databases {
		if d.index != 0 { // A session starts there, and databases come in order.
			if _, err := s.Do("SELECT", strconv.Itoa(d.index)); err != nil {
				return err
			}
		}
		var covered coverage
		for cursor := "0"; !covered.complete && float64(covered.seen) <= fraction*float64(d.keys); covered.complete = cursor == "0" {
			if err := limiter.WaitN(ctx, limiter.Burst()); err != nil {
				return err
			}
			batch, next, err := s.scanOnce(cursor, limiter.Burst())
			if err != nil {
				return err
			}
			cursor, covered.seen = next, covered.seen+int64(len(batch))
			if err := visit(d, slices.DeleteFunc(batch, fence.IsReserved)); err != nil {
				return err
			}
		}
		finish(d, covered)
	}
	return nil
}

func (s *server) scanOnce(cursor string, count int) (keys [][]byte, next string, err error) {
	reply, err := s.Do("SCAN", cursor, "COUNT", strconv.Itoa(count))
	if err != nil {
		return nil, "", err
	}
	if len(reply.Elements) != 2 {
		return nil, "", fmt.Errorf("SCAN: the reply has %d parts, not a cursor and keys", len(reply.Elements))
	}
	for _, key := range reply.Elements[1].Elements {
		keys = append(keys, key.Text)
	}
	return keys, reply.Elements[0].String(), nil
}

// majorVersion is the release of Redis that the server says it is, or answers like.
func (s *server) majorVersion() int {
	text, _, _ := strings.Cut(s.info["redis_version"], ".")
	major, _ := strconv.Atoi(text)
	return major
}
