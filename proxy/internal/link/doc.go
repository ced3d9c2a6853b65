// Package link sends commands to a shard over one connection, and hands each reply to its receiver.
//
// What is queued on a [Link] is a [Unit]: a command with all that must go with it. The link adds
// that by itself, from the command and its [Sender], so no caller can forget it:
//
//	SCRIPT LOAD      ahead of a call by digest, once for each batch of input
//	EXISTS           ahead of a script on a cluster's node, to tell a refusal from the script's reply
//	CLIENT CACHING   or ASKING, which hold for the next command only
//	MULTI ... EXEC   around a transaction, with a SELECT that restores the link's database
//	PING             the marker that ends a script's reply
//
// A unit has one reply, and is sent again whole or not at all. These hold whatever fails:
//   - A reply reaches only its own unit. Any fault closes the connection, so a late reply meets nobody.
//   - No write is sent twice. The link knows how many bytes the kernel took, and so which
//     writes cannot have been applied.
//   - A write is answered only once the replicas that are in sync have it. Later units may be answered before it.
//
// A [Group] is one event loop's links to one shard. Nothing here is locked, and nothing knows
// about keys or clients.
package link
