// Package shape decides which requests go on, wait or fail: by rate [Limits], and
// by a [Shedder] for a shard that falls behind. It has no I/O and no clock.
//
// A rate limit holds for one proxy, across its event loops. A request counts
// against every [Rule] that matches it.
//
//   - A rule lets a burst pass after a pause, by default a tenth of a second's
//     worth, and always at least one request.
//   - Bytes are those of requests and replies. A request passes whenever the
//     bucket is not in debt, whatever its size, and its reply is counted when it
//     comes. Later requests pay that debt off, so the rate holds over time.
//   - A delayed request reserves its turn, so clients are served in the order in
//     which they came, and a deep pipeline holds one turn like any other client.
//     One whose turn is more than [MaxDelay] away is rejected.
//   - A rejected request counts against no rule.
//   - A rule with a bucket for each client, user or key remembers about 16,000
//     that are in use. Beyond that it forgets those that have used the least.
//   - With a bucket for each key, a request counts once for each of its keys, and
//     its bytes are divided evenly among them.
package shape
