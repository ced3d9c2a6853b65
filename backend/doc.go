// Package backend is Keyway's own store: a server that answers as Redis 7.2 does.
//
// One event loop owns all state, so nothing here takes a lock. A command's life:
//
//	client.OnInput     parses requests, one after the other
//	  client.process   finds the command; client.admit may refuse it; MULTI may queue it
//	    client.call    runs its handler; then statistics, slow log, MONITOR, tracking
//	      handler      reads or changes the keyspace, and writes the reply
//	        observer.KeyEvent   WATCH, tracking, notifications; marks awaited keys ready
//	      Server.propagate      passes its effects to the append-only file and the replicas
//	  Server.serveWaiters       runs the commands of blocked clients again
//
// This package has what concerns connections: dispatch, blocking, transactions, pub/sub,
// tracking, running scripts, and the commands about the server. The rest is under internal:
//
//	commands/...    the data commands, a package for each type, which see only a commands.Context
//	types/...       the data types, built from the tables and trees of container/...
//	keyspace        the databases, with expiry, eviction and the one path of every change
//	effects         changes, restated as commands
//	persist/...     snapshots and the append-only file
//	replicate/...   the store as a primary and as a replica
//
// A command's name, arity, flags and keys are in package command. To add one, list its handler
// in its type's Table, or here in one of the groups of Server.handlerTable.
package backend
