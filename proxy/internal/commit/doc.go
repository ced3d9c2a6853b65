// Package commit runs transactions whose keys are on several shards, atomically and in isolation.
// A command that writes several keys is such a transaction too.
//
//	Submit -> gather -> gate.Claim -> plan -> prepare -> apply -> answer -> release
//	          a batch   all its keys  a part  round 1:   round 2:
//	                                  a shard intents    parts and marks
//
// One claim and one pair of rounds serve all the transactions that a loop has waiting: each shard
// gets their commands in one MULTI, in the same order. Redis never rolls back, so whatever could
// stop a transaction is found in the first round, which changes no key and can be given up.
// After that there is only the way forward: see finish, and Recover for what a dead proxy has left.
//
// A script that the proxy evaluates cannot be planned ahead, and goes call by call instead: see run.
//
// Package ledger has the records and the rule of recovery, and docs/transactions.md the guarantee.
package commit
