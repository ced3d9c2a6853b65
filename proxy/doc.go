// Package proxy serves Redis clients from a set of shards.
//
// A [Server] runs one worker per event loop. A worker owns its clients and its
// own links to every shard, so a request meets no lock, channel or allocation:
//
//	client                                                          shard
//	  | --> client.OnInput -> dispatch -+-> forward --> link.send ---> |
//	  |                                 +-> fanOut ---> link.send ---> |  one per shard
//	  |                                 +-> startTask -> task.call --> |  several steps
//	  |                                 +-> answer                     |  the proxy's own
//	  |                                       |                        |
//	  | <-- client.deliver <-- complete <-----+------ link.onReply <-- |
//
// Every command takes a request from the worker's free list and joins its
// client's queue. A reply at the head of that queue goes straight to the output;
// any other is parked in its request until those before it are done. Links are
// first in, first out, so replies are only framed, never decoded. Those to a fan-out
// or a task go to it as their receiver, and it completes the client's request.
//
// A command that cannot go on yet stays unconsumed in the client's input, and the
// client waits: see waitReason. That one mechanism is back-pressure, rate limits,
// the barrier around commands that leave the shared links, and the hold during a move.
//
// A pool that is a Redis Cluster takes the same path. discovery keeps its topology
// up to date, and each link's screen sends on what a node refuses.
//
// # Files
//
// The path above is in client.go, dispatch.go, fanout.go, request.go and link.go, and
// its bounds are in limits.go. handlers.go lists the commands that leave it, and
// task.go runs those of several steps. The other files are named by their part:
//
//	server, worker, pool, topology, shard   what owns what; reload and upgrade
//	call, replies                           what all parts ask of a command or a reply; error texts
//	request_followup                        what a few requests need done before their reply
//	link_, journal                          reading replies, dialling, failure, and sending again
//	session, command_                       the commands that the proxy answers itself
//	crossshard_                             commands whose keys are on several shards
//	transaction, blocking, pubsub           these features, over many shards
//	scripts, tracking_                      likewise
//	hold, fence, failover                   changing owners and primaries under traffic
//	replica, cluster, mirror                reading replicas; a Redis Cluster; repeating commands on another pool
//	hot_, stampede_                         hot keys; sparing the database behind a cache
//	security, traffic, stats                users and guards; limits and breakers; counters
//	memory, reuse                           giving memory back; free lists
//
// The packages under internal need no client, link or loop.
package proxy
