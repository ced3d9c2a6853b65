package state

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// follow keeps the view up to date until ctx ends.
func (k *etcdStorage) follow(ctx context.Context) {
	var logged string
	for {
		preferred := k.preferred.Load()
		if err := k.watch(ctx, preferred); err != nil && ctx.Err() == nil && !IsOutage(err) && err.Error() != logged {
			logged = err.Error()
			k.logger.Error("cannot follow the record in etcd", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-preferred.replaced:
		case <-time.After(lastReconnectDelay):
		}
	}
}

// watch reads the pool's keys and follows their changes. It gives up at an outage,
// after which etcd's revisions may have started again, and when requests turn to another
// endpoint, since one that is cut off just falls silent.
func (k *etcdStorage) watch(ctx context.Context, preferred *preference) error {
	present, err := ask(ctx, k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).Then(
			clientv3.OpGet(k.memberPrefix(k.name), clientv3.WithPrefix()), clientv3.OpGet(k.claimantPrefix(k.name), clientv3.WithPrefix()),
		).Commit()
	})
	if err == nil {
		err = k.refresh(ctx)
	}
	if err != nil {
		return err
	}
	members := registryOf[Member](present.Responses[0].GetResponseRange().Kvs)
	claimants := registryOf[Claimant](present.Responses[1].GetResponseRange().Kvs)
	list := func(view *View) { view.Members, view.Claimants = members.bySeniority(), claimants.bySeniority() }
	k.pool.publish(list)

	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	go func() {
		defer cancel()
		_, _ = k.pool.Await(ctx, func(view View) bool { return view.Outage != nil })
	}()
	go func() {
		select {
		case <-preferred.replaced:
			cancel()
		case <-ctx.Done():
		}
	}()
	client, err := k.endpoints[preferred.endpoint].connect(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errAway, err)
	}
	for reply := range client.Watch(ctx, k.poolPrefix(k.name), clientv3.WithPrefix(), clientv3.WithRev(present.Header.Revision+1)) {
		for _, event := range reply.Events {
			switch key := string(event.Kv.Key); {
			case key == k.recordKey(k.name) && event.Type == mvccpb.DELETE:
				return nil
			case key == k.recordKey(k.name):
				if _, err := k.receive(event.Kv); err != nil {
					return err
				}
			case event.Type == mvccpb.DELETE:
				delete(members, key)
				delete(claimants, key)
			case strings.HasPrefix(key, k.memberPrefix(k.name)):
				members.note(event.Kv)
			case strings.HasPrefix(key, k.claimantPrefix(k.name)):
				claimants.note(event.Kv)
			}
		}
		k.pool.publish(list)
	}
	return nil
}

// registry holds the members, or the claimants, by their key.
type registry[T any] map[string]registered[T]

type registered[T any] struct {
	value  T
	joined int64
}

func registryOf[T any](entries []*mvccpb.KeyValue) registry[T] {
	r := registry[T]{}
	for _, entry := range entries {
		r.note(entry)
	}
	return r
}

func (r registry[T]) note(entry *mvccpb.KeyValue) {
	var value T
	if json.Unmarshal(entry.Value, &value) == nil {
		r[string(entry.Key)] = registered[T]{value, entry.CreateRevision}
	}
}

// bySeniority is etcd's own rule of election: the oldest key that is still there wins.
func (r registry[T]) bySeniority() []T {
	values := make([]T, 0, len(r))
	for _, each := range slices.SortedFunc(maps.Values(r), func(a, b registered[T]) int { return cmp.Compare(a.joined, b.joined) }) {
		values = append(values, each.value)
	}
	return values
}
