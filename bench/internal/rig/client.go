package rig

import (
	"context"
	"errors"
	"strconv"
	"time"

	"keyway/internal/redis/resp"
)

// Value64 is the usual small value.
const Value64 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

// Key is the 16-byte key that redis-benchmark makes of a number. Loads call it for
// every request, so it does without fmt.
func Key(number int) string { return "key:" + strconv.Itoa(1e12 + number)[1:] }

const askTimeout = 10 * time.Second

// Ask sends one command on a connection of its own.
func Ask(ctx context.Context, address string, words ...string) (resp.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client, err := resp.Dial(ctx, "tcp", address)
	if err != nil {
		return resp.Value{}, err
	}
	defer client.Close()
	return client.Do(words...)
}

// Pipeline sends count commands, depth at a time. Any error reply fails it.
func Pipeline(client *resp.Client, count, depth int, command func(number int) []string) error {
	var requests []byte
	for first := 0; first < count; first += depth {
		size := min(depth, count-first)
		requests = requests[:0]
		for i := range size {
			requests = resp.AppendCommand(requests, command(first+i)...)
		}
		if _, err := client.Write(requests); err != nil {
			return err
		}
		for range size {
			if reply, err := client.Receive(); err != nil || reply.Err() != nil {
				return errors.Join(err, reply.Err())
			}
		}
	}
	return nil
}
