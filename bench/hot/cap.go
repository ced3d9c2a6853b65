package main

import (
	"net"
	"sync"
	"time"

	"keyway/internal/redis/resp"
)

// A capped shard's capacity is low enough that twelve of them fit one core.
const (
	cappedRequestsPerSecond = 1200
	cappedBytesPerSecond    = 25 << 20
	// oversleep is how much lateness a shard makes up for, so that sleeping costs no capacity.
	oversleep = 3 * time.Millisecond
)

// limit is a relay that gives a shard a fixed capacity. Every request and every
// byte, whoever sends it and in either direction, takes its turn in one queue.
type limit struct {
	listener net.Listener
	mutex    sync.Mutex
	freeAt   time.Time
}

func startCap(target string) (*limit, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &limit{listener: listener}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			shard, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			go l.passRequests(shard, client)
			go l.passReplies(client, shard)
		}
	}()
	return l, nil
}

func (l *limit) stop() { l.listener.Close() }

func (l *limit) spend(requests, sizeBytes int) {
	l.mutex.Lock()
	if earliest := time.Now().Add(-oversleep); l.freeAt.Before(earliest) {
		l.freeAt = earliest
	}
	l.freeAt = l.freeAt.Add(time.Duration(requests)*time.Second/cappedRequestsPerSecond + time.Duration(sizeBytes)*time.Second/cappedBytesPerSecond)
	until := l.freeAt
	l.mutex.Unlock()
	time.Sleep(time.Until(until))
}

func (l *limit) passRequests(shard, client net.Conn) {
	defer shard.Close()
	requests := resp.NewClient(client) // A request reads like any array.
	for {
		request, err := requests.Receive()
		if err != nil {
			return
		}
		l.spend(1, len(request.Raw))
		if _, err := shard.Write(request.Raw); err != nil {
			return
		}
	}
}

func (l *limit) passReplies(client, shard net.Conn) {
	defer client.Close()
	for buffer := make([]byte, 64<<10); ; {
		size, err := shard.Read(buffer)
		if err != nil {
			return
		}
		l.spend(0, size)
		if _, err := client.Write(buffer[:size]); err != nil {
			return
		}
	}
}
