package test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"keyway/internal/testkit"
)

func (k *keyway) goRedis() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: k.address})
	k.t.Cleanup(func() { client.Close() })
	return client
}

func TestGoRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		ctx, client := patiently(t), startKeyway(t, shards).goRedis()
		_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for i := range 100 {
				pipe.HSet(ctx, fmt.Sprint("user:", i), "n", i)
			}
			return nil
		})
		must(t, err, client.MSet(ctx, "a", 1, "b", 2).Err())
		expectEqual(t, client.HGetAll(ctx, "user:7").Val()["n"], "7")
		expectEqual(t, fmt.Sprint(client.MGet(ctx, "b", "none", "a").Val()), "[2 <nil> 1]")
		users := map[string]bool{}
		keys := client.Scan(ctx, 0, "user:*", 0).Iterator()
		for key := range keys.Vals(ctx) {
			users[key] = true
		}
		expectEqual(t, len(users), 100)

		must(t, client.Watch(ctx, func(tx *redis.Tx) error {
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "a").Err() })
			return err
		}, "a"))
		incremented, err := redis.NewScript("return redis.call('INCR', KEYS[1])").Run(ctx, client, []string{"a"}).Int()
		must(t, err)
		expectEqual(t, incremented, 3)

		subscription := client.Subscribe(ctx, "news")
		defer subscription.Close()
		_, err = subscription.Receive(ctx)
		must(t, err, client.Publish(ctx, "news", "hello").Err(), client.RPush(ctx, "q2", "job").Err())
		expectEqual(t, (<-subscription.Channel()).Payload, "hello")
		expectEqual(t, fmt.Sprint(client.BLPop(ctx, 0, "q1", "q2").Val()), "[q2 job]")
		commands, err := client.Command(ctx).Result()
		must(t, err)
		expectEqual(t, commands["mset"].StepCount, 2)
	})
}

func TestRueidisWithItsClientCache(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		ctx, k := patiently(t), startKeyway(t, shards)
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{k.address}})
		must(t, err)
		defer client.Close()
		writer := k.dial()
		keys := setKeys(writer, 20)
		for _, key := range keys {
			read := func() (value string, cached bool) {
				result := client.DoCache(ctx, client.B().Get().Key(key).Cache(), time.Hour)
				value, err := result.ToString()
				must(t, err)
				return value, result.IsCacheHit()
			}
			testkit.Eventually(t, "the value is cached", func() bool { value, cached := read(); return cached && value == key })
			writer.Expect(ok, "SET", key, "new")
			testkit.Eventually(t, "the new value is read", func() bool { value, _ := read(); return value == "new" })
		}
		values, err := rueidis.MGetCache(client, ctx, time.Hour, append(keys, "none", "other"))
		must(t, err)
		expectEqual(t, len(values), 22)
	})
}

func TestRedsync(t *testing.T) {
	t.Parallel()
	contend := func(t *testing.T, pools ...redsyncredis.Pool) {
		locks, ctx := redsync.New(pools...), patiently(t)
		held, rival := locks.NewMutex("lock"), locks.NewMutex("lock")
		must(t, held.LockContext(ctx))
		if rival.TryLockContext(ctx) == nil {
			t.Fatal("the lock was granted twice")
		}
		extended, extendErr := held.ExtendContext(ctx)
		released, releaseErr := held.UnlockContext(ctx)
		if !extended || !released {
			t.Fatal(extendErr, releaseErr)
		}
		must(t, rival.LockContext(ctx))
		if released, err := rival.UnlockContext(ctx); !released {
			t.Fatal(err)
		}
	}
	overBothKinds(t, 4, func(t *testing.T, shards string) { contend(t, goredis.NewPool(startKeyway(t, shards).goRedis())) })
	t.Run("Redlock over three pools", func(t *testing.T) {
		var proxies []*keyway
		var pools []redsyncredis.Pool
		for i := range 3 {
			proxies = append(proxies, startKeyway(t, "embedded: 2"))
			pools = append(pools, goredis.NewPool(proxies[i].goRedis()))
		}
		contend(t, pools...)
		proxies[0].Kill()
		contend(t, pools...)
	})
}

func TestAsynq(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		ctx, connection := patiently(t), asynq.RedisClientOpt{Addr: startKeyway(t, shards).address}
		client, inspector := asynq.NewClient(connection), asynq.NewInspector(connection)
		defer client.Close()
		defer inspector.Close()
		var enqueuing errgroup.Group
		want := []string{"0", "1", "2", "3", "4", "5"}
		for i, payload := range want {
			enqueuing.Go(func() error {
				_, err := client.EnqueueContext(ctx, asynq.NewTask("mail", []byte(payload)), asynq.Queue([]string{"default", "urgent"}[i%2]), asynq.Unique(time.Minute))
				return err
			})
		}
		must(t, enqueuing.Wait())

		handled := make(chan string, 2*len(want))
		server := asynq.NewServer(connection, asynq.Config{Queues: map[string]int{"default": 1, "urgent": 2}, LogLevel: asynq.WarnLevel})
		must(t, server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
			handled <- string(task.Payload())
			return nil
		})))
		defer server.Shutdown()
		testkit.Eventually(t, "the queues report every task as done", func() bool {
			ordinary, err1 := inspector.GetQueueInfo("default")
			urgent, err2 := inspector.GetQueueInfo("urgent")
			must(t, err1, err2)
			return ordinary.Processed+urgent.Processed == len(want)
		})
		var got []string
		for len(handled) > 0 {
			got = append(got, <-handled)
		}
		slices.Sort(got)
		expectEqual(t, fmt.Sprint(got), fmt.Sprint(want))
	})
}
