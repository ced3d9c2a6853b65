// Package lua runs Lua 5.1 that nobody vouches for.
//
// gopher-lua parses the source, and [Compile] turns each node of its tree
// into a Go closure. gopher-lua's own virtual machine is not used, because in
// v1.1.2 it gives scripts wrong answers ("a, b = b, a" loses a value, "010" + 0
// is 8, # counts past holes) and cannot bound their memory.
//
// Three things keep a script from harming the process:
//
//   - Whatever loops pays with [Thread.Spend], and whatever allocates more than a
//     few words with [Thread.Reserve]. When the fuel runs out, the host may end
//     the run, and the heap's growth is held against a limit.
//   - Calls are weighed by the Go stack that they can take, and the sum is bounded.
//   - A run that is ended cannot catch that with pcall.
//
// Errors travel as panics, which [Thread.Protect] and [Machine.Run] catch. The
// libraries are in package stdlib.
package lua
