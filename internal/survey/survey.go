// Package survey looks at a pool's shards without changing them: how much memory each
// partition takes, what each server can do, and which keys lie on the wrong shard.
//
// It sends only reads, over connections of its own, at a bounded rate.
package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/fence"
	"keyway/internal/login"
	"keyway/internal/resp"
)

const (
	// DefaultKeys is the default of [Options.Keys].
	DefaultKeys = 500_000
	// DefaultKeysPerSecond keeps a survey of one shard to ten seconds.
	DefaultKeysPerSecond = 50_000

	replyTimeout    = 5 * time.Second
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

// eachShard calls visit with every index below count, for several at once.
func eachShard(count int, visit func(index int)) {
	var group sync.WaitGroup
	turns := make(chan struct{}, maxShardsAtOnce)
	for index := range count {
		turns <- struct{}{}
		group.Go(func() {
			visit(index)
			<-turns
		})
	}
	group.Wait()
}

// session is a connection to one shard.
type session struct {
	client *resp.Client
	close  func()
	pool   conf.Pool
	info   map[string]string
}

// connect returns a session that ends with ctx.
func connect(ctx context.Context, pool conf.Pool, address conf.Address) (*session, error) {
	dialing, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	client, err := login.ToShards(pool).Dial(dialing, address)
	if err != nil {
		return nil, err
	}
	detach := context.AfterFunc(ctx, func() { client.Close() })
	s := &session{client: client, pool: pool, close: func() { detach(); client.Close() }}
	_, _ = s.do("CLIENT", "SETNAME", fence.ReaderName) // A shard may have CLIENT disabled.
	info, err := s.do("INFO")
	if err != nil {
		s.close()
		return nil, err
	}
	s.info = resp.InfoFields(info.String())
	return s, nil
}

// pipeline returns a reply for each command. An error reply is a value like any other.
func (s *session) pipeline(commands [][]string) ([]resp.Value, error) {
	var requests []byte
	for _, args := range commands {
		requests = resp.AppendCommand(requests, args...)
	}
	err := s.client.SetDeadline(time.Now().Add(replyTimeout))
	if err == nil {
		_, err = s.client.Write(requests)
	}
	replies := make([]resp.Value, len(commands))
	for i := 0; err == nil && i < len(replies); i++ {
		replies[i], err = s.client.Receive()
	}
	return replies, err
}

func (s *session) do(args ...string) (resp.Value, error) {
	replies, err := s.pipeline([][]string{args})
	if err = cmp.Or(err, replies[0].Err()); err != nil {
		return resp.Value{}, fmt.Errorf("%s: %w", args[0], err)
	}
	return replies[0], nil
}

// number returns a field of INFO, or 0.
func (s *session) number(name string) int64 {
	number, _ := strconv.ParseInt(s.info[name], 10, 64)
	return number
}

type database struct {
	index int
	keys  int64
}

// databases lists those that hold keys and are the pool's. A pool that is tied to one
// database may share its servers with pools in others.
func (s *session) databases() (found []database, keys int64) {
	tied := s.pool.Twemproxy || s.pool.Database != 0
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
func (s *session) scan(ctx context.Context, options Options, visit func(database, [][]byte) error, finish func(database, coverage)) error {
	perSecond := max(1, cmp.Or(options.KeysPerSecond, DefaultKeysPerSecond))
	limiter := rate.NewLimiter(rate.Limit(perSecond), min(maxBatchKeys, perSecond))
	databases, keys := s.databases()
	fraction := float64(cmp.Or(options.Keys, DefaultKeys)) / float64(keys)
	for _, d := range databases {
		if d.index != 0 { // A session starts there, and databases come in order.
			if _, err := s.do("SELECT", strconv.Itoa(d.index)); err != nil {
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
			if err := visit(d, slices.DeleteFunc(batch, hotkey.IsCopy)); err != nil {
				return err
			}
		}
		finish(d, covered)
	}
	return nil
}

func (s *session) scanOnce(cursor string, count int) (keys [][]byte, next string, err error) {
	reply, err := s.do("SCAN", cursor, "COUNT", strconv.Itoa(count))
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
func (s *session) majorVersion() int {
	text, _, _ := strings.Cut(s.info["redis_version"], ".")
	major, _ := strconv.Atoi(text)
	return major
}
