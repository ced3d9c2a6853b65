package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/resp"
)

const (
	hotKey     = "post:launch-day"
	hotCounter = "likes:launch-day"
	bigKey     = "leaderboard"

	users        = 20_000
	profileBytes = 400
	fillBatch    = 400
)

// crowd is one connection, which sends about batch commands at a time.
type crowd struct {
	name     string
	batch    int
	interval time.Duration
	command  func() []string
}

func userKey(user int) string { return "user:" + strconv.Itoa(user) }

func profile() string { return strings.Repeat("x", profileBytes) }

func everydayCrowds() []crowd {
	return []crowd{
		{"web", 30, 10 * time.Millisecond, func() []string { return []string{"GET", userKey(rand.IntN(users))} }},
		{"api", 15, 10 * time.Millisecond, func() []string { return []string{"EXISTS", userKey(rand.IntN(users))} }},
		{"accounts", 2, 50 * time.Millisecond, func() []string { return []string{"SET", userKey(rand.IntN(users)), profile()} }},
		{"reports", 1, 2 * time.Second, func() []string { return []string{"ZRANGE", bigKey, "0", "-1", "WITHSCORES"} }},
	}
}

func fans() crowd {
	return crowd{"feed", 80, 10 * time.Millisecond, func() []string { return []string{"GET", hotKey} }}
}

func likers() []crowd {
	return slices.Repeat([]crowd{{"likes", 3, 10 * time.Millisecond, func() []string { return []string{"INCR", hotCounter} }}}, 4)
}

// fill writes every key that the crowds read.
func (s Show) fill(ctx context.Context) error {
	client, err := s.connect(ctx, "loader")
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Do("SET", hotKey, "We have launched!")
	for first := 0; err == nil && first < users; first += fillBatch {
		profiles, scores := []string{"MSET"}, []string{"ZADD", bigKey}
		for user := first; user < first+fillBatch; user++ {
			profiles = append(profiles, userKey(user), profile())
			scores = append(scores, strconv.Itoa(rand.IntN(users)), userKey(user))
		}
		if _, err = client.Do(profiles...); err == nil {
			_, err = client.Do(scores...)
		}
	}
	return err
}

// send returns nil once ctx has ended.
func (s Show) send(ctx context.Context, c crowd) error {
	client, err := s.connect(ctx, c.name)
	if err == nil {
		defer client.Close()
	}
	for err == nil && pause(ctx, c.interval) == nil {
		commands := make([][]string, 1+rand.IntN(2*c.batch-1))
		for i := range commands {
			commands[i] = c.command()
		}
		_, err = client.Pipeline(commands...)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the demo's client %q: %w", c.name, err)
}

// connect returns a connection that is closed when ctx ends.
func (s Show) connect(ctx context.Context, name string) (*resp.Client, error) {
	client, err := resp.Dial(ctx, s.Pool.Network(), s.Pool.String())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { client.Close() })
	hello := []string{"HELLO", "2", "SETNAME", name}
	if s.Password != "" {
		hello = append(hello, "AUTH", "default", s.Password)
	}
	_, err = client.Do(hello...)
	return client, err
}
