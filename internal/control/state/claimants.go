package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Claimant is a proxy that takes part in a pool's claims. Unlike a [Member] it has no lease: it
// stays listed until it has left, or others have fenced it and finished its transactions.
type Claimant struct {
	// Name is new with every start, and after every eviction.
	Name     string `json:"name"`
	Admin    string `json:"admin,omitempty"`
	AdminTLS bool   `json:"admin_tls,omitempty"`
	// Evicted means that it is taken for dead. That is never undone.
	Evicted bool `json:"evicted,omitempty"`
}

// ErrEvicted refuses an eviction by a claimant that is not listed, or has been evicted itself.
var ErrEvicted = errors.New("this proxy is not among the pool's claimants")

// Roster changes the list of a fleet's claimants.
type Roster struct{ storage *etcdStorage }

// Roster returns the pool's, or nil without etcd.
func (p *Pool) Roster() *Roster {
	if k, shared := p.storage.(*etcdStorage); shared {
		return &Roster{k}
	}
	return nil
}

func (e *etcd) claimantPrefix(pool string) string { return e.poolPrefix(pool) + "claimants/" }

func (r *Roster) key(name string) string { return r.storage.claimantPrefix(r.storage.name) + name }

func (c Claimant) encode() string {
	data, _ := json.Marshal(c) // No field can fail.
	return string(data)
}

func (r *Roster) putIf(ctx context.Context, condition clientv3.Cmp, c Claimant) (stored bool, err error) {
	reply, err := ask(ctx, r.storage.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(condition).Then(clientv3.OpPut(r.key(c.Name), c.encode())).Commit()
	})
	return err == nil && reply.Succeeded, err
}

// Enrol lists a claimant, unless its name is listed already.
func (r *Roster) Enrol(ctx context.Context, self Claimant) error {
	_, err := r.putIf(ctx, clientv3.Compare(clientv3.CreateRevision(r.key(self.Name)), "=", 0), self)
	return err
}

// Evict takes a claimant for dead, listed or not. Of two that accuse each other, only the first succeeds.
func (r *Roster) Evict(ctx context.Context, self Claimant, name string) error {
	stored, err := r.putIf(ctx, clientv3.Compare(clientv3.Value(r.key(self.Name)), "=", self.encode()), Claimant{Name: name, Evicted: true})
	if err == nil && !stored {
		return ErrEvicted
	}
	return err
}

func (e *etcd) eraKey(pool string) string { return e.poolPrefix(pool) + "era" }

// Era tells a name that has been taken off the list from one that etcd has lost: only then has it changed.
func (r *Roster) Era(ctx context.Context) (string, error) {
	key := r.storage.eraKey(r.storage.name)
	reply, err := ask(ctx, r.storage.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, rand.Text()), clientv3.OpGet(key)).Else(clientv3.OpGet(key)).Commit()
	})
	if err != nil {
		return "", err
	}
	return string(reply.Responses[len(reply.Responses)-1].GetResponseRange().Kvs[0].Value), nil
}

// Remove takes a claimant off the list.
func (r *Roster) Remove(ctx context.Context, name string) error {
	_, err := ask(ctx, r.storage.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.DeleteResponse, error) {
		return client.Delete(ctx, r.key(name))
	})
	return err
}

// Read returns the list with every change that was stored before the call, which [View.Claimants] may lack.
func (r *Roster) Read(ctx context.Context) ([]Claimant, error) {
	reply, err := ask(ctx, r.storage.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, r.key(""), clientv3.WithPrefix())
	})
	if err != nil {
		return nil, err
	}
	return registryOf[Claimant](reply.Kvs).bySeniority(), nil
}

// Claims is what a data folder remembers of a pool's claims.
type Claims struct {
	// Own are the names under which it has served, but for those that have left nothing to recover.
	Own []string `json:"own,omitempty"`
	// Listed is a copy of the fleet's claimants, for a start without etcd.
	Listed []Claimant `json:"listed,omitempty"`
}

const claimsVersion = 1

type claimsFile struct {
	Version int `json:"version"`
	Claims
}

func (p *Pool) claimsPath() string { return strings.TrimSuffix(p.path, recordSuffix) + ".claims" }

// ReadClaims returns what [Pool.KeepClaims] was last given, in any process.
func (p *Pool) ReadClaims() (Claims, error) {
	var file claimsFile
	data, err := os.ReadFile(p.claimsPath())
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Version != claimsVersion {
		err = fmt.Errorf("it has version %d, and this release reads %d", file.Version, claimsVersion)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Claims{}, fmt.Errorf("reading %s: %w", p.claimsPath(), err)
	}
	return file.Claims, nil
}

// KeepClaims stores them, unless the folder has been left to a successor.
func (p *Pool) KeepClaims(claims Claims) error {
	p.store.writing.Lock()
	defer p.store.writing.Unlock()
	if p.store.suspended {
		return nil
	}
	data, _ := json.Marshal(claimsFile{claimsVersion, claims}) // No field can fail.
	return replaceFile(p.claimsPath(), append(data, '\n'))
}
