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
//	  | <-- client.deliver <-- complete <-----+------ link.OnInput <-- |
//
// Every command takes a request from the worker's free list and joins its
// client's queue. A reply at the head of that queue goes straight to the output;
// any other is parked in its request until those before it are done. Links are
// first in, first out, so replies are only framed, never decoded.
//
// A command that cannot go on yet stays unconsumed in the client's input, and the
// client waits: see waitReason. That one mechanism is back-pressure, the barrier
// around commands that leave the shared links, and the hold during a move.
//
// A pool that is a Redis Cluster takes the same path. discovery keeps its topology
// up to date, and each link's screen sends on what a node refuses.
package proxy
