// Package transfer copies keys from servers that are taking writes to other
// servers, and keeps the copies current until the writes stop. It knows servers
// and a routing function; holding clients and changing owners is the caller's job.
//
// Each source has a receiver, which attaches as a replica and only fills a spool
// on disk, so that the source never waits for a target. A follower empties it:
//
//	source --PSYNC--> receiver --> spool --> follower --> link --> target
//	   ^                                        |
//	   +------- DUMP of dirty keys, offset -----+
//
// The invariant: once the follower has reached an offset and its links have
// settled, every moving key is either dirty, or on its target as it was on the
// source at that offset. A key turns dirty when a write cannot be replayed with
// certainty (filter.go, deadlines.go), and clean when it is copied again (recopy.go).
// A barrier also makes up for the changes that are in no stream (unreplicated.go).
package transfer
