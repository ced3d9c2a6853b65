// Package backend is Keyway's own store: a server that answers as Redis 7.2 does.
//
// One event loop owns all state, so nothing here takes a lock. A command's life:
//
//	client.OnInput     parses requests, one after the other
//	  client.process   finds the command; client.admit may refuse it; MULTI may queue it
//	    client.call    runs its handler; then statistics, slow log, MONITOR, tracking
//	      handler      reads or changes the keyspace, and writes to client.Reply
//	        observer.KeyEvent   WATCH, tracking, notifications; marks awaited keys ready
//	  Server.serveWaiters       runs the commands of blocked clients again
//
// # Files
//
// The path above is in client.go, dispatch.go, keyspace_events.go and blocking.go. The
// other files are named by their part:
//
//	server, listen, tls, config, shutdown   starting, accepting and stopping
//	clock, upkeep, memory                   time; work that no request asks for; eviction
//	arguments, errors, collections, scan    what several families of commands share
//	keys, expiry, dump, migrate, object     commands for a key of any type
//	strings, lists, hashes, sets            each type's commands
//	sortedsets, streams, bitmaps, geo       likewise, as are hyperloglog and bloom
//	transaction, pubsub, tracking, scripts  these features
//	propagation, replay                     changes as commands: going out, and coming back
//	storage_                                snapshots, the append-only file, and loading them
//	replication_replicas                    the store as a primary
//	replication_upstream                    the store as a replica
//	info, metrics, monitor, slowlog         what it tells of itself; stats and latency too
//
// # Adding a command
//
// Its name, arity, flags and keys are in package command. A family's file lists
// its handlers, and [families] lists the families. A handler checks everything
// before it changes anything, and returns an error whose text is the reply; what
// it had written is then taken back. Its arguments are valid only until it
// returns. It changes keys through package keyspace and never notifies, accounts
// or wakes anyone itself. To wait for a key it calls client.block.
//
// # Adding a type
//
// A type is a struct in a package under internal that implements keyspace.Value:
// name, encoding, size, emptiness, Clone and Dump. Its zero value is empty, and
// it needs no freeing. The way back from Dump is a case in Server.restoreValue.
package backend
