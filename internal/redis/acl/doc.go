// Package acl decides what a user may do, by the rules of Redis 7.2. It has no
// I/O, and all that it builds is immutable, so every event loop can share it.
//
// A user starts switched off and without any right. Its rules apply in order:
//
//	on, off                   whether it can log in
//	>password, #sha256        adds a password; <password and !sha256 remove one
//	nopass, resetpass         any password will do; none will
//	+get, -config|set         grants or denies a command or a subcommand
//	+@read, -@all             the same for a category; also allcommands, nocommands
//	+select|0                 grants a command with that first argument
//	~app:*, %R~log:*, %W~q:*  keys to use, only read or only write; allkeys, resetkeys
//	&news.*                   channels; allchannels, resetchannels
//	(+get ~other:*)           a selector, or further set of rights; clearselectors
//	reset                     starts again
//
// One set of rights must allow a command and all of its keys and channels. As in
// Redis, key patterns do not confine commands without keys, such as SCAN, KEYS,
// FLUSHALL and CLIENT TRACKING: deny those by name or category. SORT with GET, or
// with a star in BY, needs the right to read every key.
//
// These things differ from Redis:
//
//   - A module's command is in the categories that its flags imply, such as @write,
//     and a rule can name it if it has a dot, as in "+json.get". If only a shard can
//     find its keys, it needs all keys or a rule that names it, and no key is checked.
//   - XREAD and XREADGROUP need all keys if they are too malformed to show theirs.
//   - PFMERGE needs to write its key even without sources, which Redis overlooks.
//   - ACL LIST and ACL GETUSER show no hashes.
//   - sanitize-payload and skip-sanitize-payload are accepted and ignored.
package acl
