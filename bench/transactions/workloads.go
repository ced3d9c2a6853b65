package main

import (
	"fmt"
	"math/rand/v2"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
	"keyway/router"
)

const (
	keyCount = 100_000
	// preparedRequests is enough that two clients seldom send the same one at once.
	preparedRequests = 1 << 16
)

// workload holds requests that are encoded beforehand, so that sending them costs only a
// system call. A request may be several commands. All have the same size and the same reply.
type workload struct {
	requests     []byte
	requestBytes int
	reply        string
}

func prepare(reply string, appendRequest func(dst []byte, number func() int) []byte) *workload {
	w, random := &workload{reply: reply}, rand.New(rand.NewPCG(1, 0))
	for range preparedRequests {
		w.requests = appendRequest(w.requests, func() int { return random.IntN(keyCount) })
	}
	w.requestBytes = len(w.requests) / preparedRequests
	return w
}

// batch picks some requests in a row.
func (w *workload) batch(count int) []byte {
	return w.requests[rand.IntN(preparedRequests-count+1)*w.requestBytes:][:count*w.requestBytes]
}

// taggedKey has the same length whether or not it shares its tag with another.
func taggedKey(tag int, suffix string) string { return "{" + rig.Key(tag) + "}" + suffix }

// twoWrites is a transaction over two keys, whose tags pick chooses.
func twoWrites(pick func(number func() int) (first, second int)) *workload {
	return prepare("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n+OK\r\n", func(dst []byte, number func() int) []byte {
		first, second := pick(number)
		dst = resp.AppendCommand(dst, "MULTI")
		dst = resp.AppendCommand(dst, "SET", taggedKey(first, "a"), rig.Value64)
		dst = resp.AppendCommand(dst, "SET", taggedKey(second, "b"), rig.Value64)
		return resp.AppendCommand(dst, "EXEC")
	})
}

func oneTag() *workload {
	return twoWrites(func(number func() int) (int, int) {
		tag := number()
		return tag, tag
	})
}

func randomKeys() *workload {
	return twoWrites(func(number func() int) (int, int) { return number(), number() })
}

// sameKeys always writes the same two keys, which are on different shards.
func sameKeys() (*workload, error) {
	var spec router.Spec
	for i := range shardCount {
		spec.Shards = append(spec.Shards, router.Shard{Name: fmt.Sprint("s", i)})
	}
	placement, err := router.New(spec)
	if err != nil {
		return nil, err
	}
	other := 1
	for placement.Shard([]byte(taggedKey(other, "b"))) == placement.Shard([]byte(taggedKey(0, "a"))) {
		other++
	}
	return twoWrites(func(func() int) (int, int) { return 0, other }), nil
}

func tenKeys() *workload {
	return prepare("+OK\r\n", func(dst []byte, number func() int) []byte {
		words := []string{"MSET"}
		for range 10 {
			words = append(words, rig.Key(number()), rig.Value64)
		}
		return resp.AppendCommand(dst, words...)
	})
}

// setAndGet reads the key that it has just written, so that the reply is known.
func setAndGet() *workload {
	return prepare("+OK\r\n$64\r\n"+rig.Value64+"\r\n", func(dst []byte, number func() int) []byte {
		key := rig.Key(number())
		return resp.AppendCommand(resp.AppendCommand(dst, "SET", key, rig.Value64), "GET", key)
	})
}
