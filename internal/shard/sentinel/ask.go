package sentinel

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

const answerTimeout = time.Second

// connect returns a connection that has answerTimeout to live, and ends with ctx.
func (f *Follower) connect(ctx context.Context, address conf.Address) (*resp.Client, error) {
	limited, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	client, err := login.ToSentinels(f.pool()).Dial(limited, address)
	if err == nil {
		client.CloseWith(ctx)
	}
	return client, err
}

// ask returns what one Sentinel says of those of the shards that it monitors.
func (f *Follower) ask(ctx context.Context, address conf.Address, names []string) (map[string]claim, error) {
	client, err := f.connect(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	defer client.Close()
	claims := map[string]claim{}
	for _, name := range names {
		switch claimed, err := askAbout(client, name); {
		case err == nil:
			claims[name] = claimed
		case !resp.RefusalSays(err, "No such master"):
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
	return claims, nil
}

// askAbout reads the epoch first, so that the address is never the older of the two.
// Only GET-MASTER-ADDR-BY-NAME names a promoted replica before the failover has ended.
func askAbout(client *resp.Client, name string) (c claim, err error) {
	if err := client.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return c, err
	}
	var replies [3]resp.Value
	for i, question := range []string{"MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"} {
		if replies[i], err = client.Do("SENTINEL", question, name); err != nil {
			return c, err
		}
	}
	place := replies[1].Elements
	if len(place) != 2 {
		return c, fmt.Errorf("it gives no address for %q", name)
	}
	c.Name = name
	if c.Primary, err = conf.ParseAddress(net.JoinHostPort(place[0].String(), place[1].String())); err != nil {
		return c, err
	}
	c.epoch, _ = strconv.ParseInt(field(replies[0], "config-epoch"), 10, 64)
	for _, replica := range replies[2].Elements {
		address, err := conf.ParseAddress(net.JoinHostPort(field(replica, "ip"), field(replica, "port")))
		if err == nil && address != c.Primary && field(replica, "flags") == "slave" {
			c.Replicas = append(c.Replicas, address)
		}
	}
	slices.SortFunc(c.Replicas, func(a, b conf.Address) int { return cmp.Compare(a.Addr, b.Addr) })
	return c, nil
}

func field(fields resp.Value, name string) string {
	value, _ := fields.Field(name)
	return value.String()
}

// listen signals a Sentinel's news until ctx ends. Whatever it misses, polling finds.
func (f *Follower) listen(ctx context.Context, address conf.Address, news chan<- struct{}) {
	for {
		if client, err := f.connect(ctx, address); err == nil {
			err = cmp.Or(client.Send("SUBSCRIBE", "+promoted-slave", "+switch-master"), client.SetDeadline(time.Time{}))
			for err == nil {
				if _, err = client.Receive(); err == nil {
					signal(news)
				}
			}
			client.Close()
		}
		if !parallel.Sleep(ctx, pollInterval) {
			return
		}
	}
}
