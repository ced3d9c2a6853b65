// Package backup moves a pool's data to and from the world outside it: into a
// folder, back from one, and in from an RDB file or a running Redis.
//
// A backup is one RDB file for each shard, all of the same moment (take.go):
//
//	hold the clients --> PSYNC on every shard --> +FULLRESYNC from all --> release
//	                                                  snapshots stream into files
//
// A snapshot has the data as of its +FULLRESYNC, so no write lies between any two.
// Restoring and importing check all that they can (inspect.go) before they write,
// and leave the writing to package transfer. What they replace is saved first, and put
// back if they fail (rollback.go).
package backup
