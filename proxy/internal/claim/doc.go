// Package claim holds the rules by which one event loop gets a set of keys to itself, among all
// the loops of all of a pool's proxies. It has no I/O, no lock and no clock.
//
// Stock Redis has no lock that a plain command respects, but every command passes through some
// loop, so the lock lives there. A claim goes to every loop. Each holds back new commands on its
// keys, lets those under way finish, and agrees. When all have agreed the claim is granted.
//
//	claimant's Node      every Queue of that proxy      a peer's Node, and its Queues
//	Claim  ------------> Add, drain
//	       -------------------------------------------> Receive: Add, drain
//	Agreed <------------ each loop
//	Receive <------------------------------------------ once all its loops have Agreed
//	(granted: the transaction runs)
//	Release -----------> Remove ----------------------> Receive: Remove
//
// Since all must agree, no arbiter is needed (Ricart and Agrawala, 1981). Rivals are ordered by
// their [Stamp], a [Queue] lets a claim wait only for earlier ones, and a claim takes all its keys
// at once, so there is no deadlock. Of two rivals, the later is held up at least in the earlier's own
// proxy: had that proxy seen the later one first, its own stamp would be later still.
// Only a script adds keys to a claim that it has: see [Node.Widen]. Copies of hot keys have a weaker kind: see [Node.Share].
package claim
