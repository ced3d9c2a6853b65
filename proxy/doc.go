// Package proxy serves Redis clients from a set of shards.
//
// A [Server] runs one worker per event loop. A worker owns its clients and its
// own links to every shard, so a request meets no lock, channel or allocation:
//
//	client                                                                              shard
//	  | -> client.OnInput -> admit -> route -+-> forward ---> Link.Forward -----------> |
//	  |                                      +-> fanOut ----> Link.SendEncoded -------> |  one per shard
//	  |                                      +-> startTask -> Task.Forward -----------> |  several steps
//	  |                                      +-> answer                                 |  the proxy's own
//	  |                                            |                                    |
//	  | <- client.deliver <- request.complete <----+-------- Link.Hand <- Link.onReply <|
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
// This package has the clients, and joins the packages under internal, which never import it:
//
//	call, outcome, stats    a command and its footprint; what became of it; counters
//	link                    one connection to a shard, and all the rules of sending on it
//	pool                    which shard owns a key, and how to connect to it
//	task                    commands of several steps, and the Session that features see of a client
//	the others              one feature each, listed with their commands in handlers.go
package proxy
