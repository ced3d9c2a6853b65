// Package claimant keeps a proxy's place among those that make claims in one pool. It finds the
// others and connects to them, fences the dead, has their transactions finished, and says whether
// the pool may make claims at all.
//
//	enrol in etcd -> connect to every earlier claimant -> fence and recover the dead -> serve
//
// A claimant's name is used once. Safety rests on these rules, and on no timer or lease:
//
//  1. A claimant serves only once each earlier one respects its claims, or has promised to make none.
//     etcd orders them, so of any two the later one waits for the earlier.
//  2. A claimant is done without only after its goodbye, or after it has been fenced: its name is
//     written on the shards, and then its links there are killed. A shard that cannot be reached is
//     fenced before this proxy uses it again. Fencing a live proxy is safe, so timers may suggest it.
//  3. The keys that a dead one had claimed are freed only by a recovery that follows its fence. Each
//     proxy recovers for itself, under a claim that lets one do so at a time.
//  4. A claimant that learns of its eviction closes its gates before it takes a new name.
//
// Only copies of hot keys need a clock, since a proxy can answer from its memory without any shard. It does so
// for no longer than [proxy.ShareLease] after its fence, and the recovery waits that out.
//
// Of two that accuse each other, etcd lets only the first evict. A proxy that works alone has no
// list: its data folder names its predecessors, which are dead unless one is handing over.
//
// A proxy that starts while etcd is away is a guest. It connects to the claimants that it last knew
// and respects their claims, but makes none. Proxies that cannot know each other, such as two that
// work alone, notice each other's connections on the shards within seconds, and stop making claims.
//
// rules.go has the decisions, without I/O. claimant.go applies them, and leaves whatever may be slow
// to roster.go (etcd), connect.go (peers), shards.go and recover.go.
package claimant
