package command

import (
	"strings"

	"keyway/internal/redis/resp"
)

// appendHelp appends a container's HELP as Redis lays it out: a heading, and then each
// subcommand's syntax above an indented explanation. It lists those that a server has.
func appendHelp(dst []byte, container *Spec, has func(*Spec) bool) []byte {
	lines := []string{container.Title() + " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"}
	for _, sub := range container.Subcommands {
		if text, ok := helpTexts[sub.Name]; ok && has(sub) {
			_, name, _ := strings.Cut(sub.Title(), " ")
			lines = append(lines, strings.TrimSpace(name+" "+text.arguments), "    "+text.purpose)
		}
	}
	lines = append(lines, "HELP", "    Print this help.")
	dst = resp.AppendArrayHeader(dst, len(lines))
	for _, line := range lines {
		dst = resp.AppendSimple(dst, line)
	}
	return dst
}

type helpText struct{ arguments, purpose string }

// helpTexts has every subcommand but HELP itself and those of CLUSTER, whose HELP is
// refused like the rest of it. A text must hold for the proxy and for the store.
var helpTexts = map[string]helpText{
	"acl|cat":     {"[<category>]", "List the categories of commands, or the commands in one."},
	"acl|deluser": {"<username> [<username> ...]", "Remove users and close their connections."},
	"acl|dryrun":  {"<username> <command> [<arg> ...]", "Say whether a user may run a command, without running it."},
	"acl|genpass": {"[<bits>]", "Make a random password, of 256 bits unless told otherwise."},
	"acl|getuser": {"<username>", "Show what one user may do."},
	"acl|list":    {"", "Show every user with its rules, one user to a line."},
	"acl|load":    {"", "Replace the users by those in the ACL file."},
	"acl|log":     {"[<count>|RESET]", "Show or clear the latest refusals."},
	"acl|save":    {"", "Write the users to the ACL file."},
	"acl|setuser": {"<username> [<rule> ...]", "Add a user, or change its rules."},
	"acl|users":   {"", "List the users' names."},
	"acl|whoami":  {"", "Name the user as whom this connection is logged in."},

	"client|caching":  {"(YES|NO)", "Under OPTIN or OPTOUT, choose whether the next command's keys are tracked."},
	"client|getname":  {"", "Show this connection's name."},
	"client|getredir": {"", "Show the ID that gets this connection's invalidations: 0 for itself, -1 without tracking."},
	"client|id":       {"", "Show this connection's ID."},
	"client|info":     {"", "Show this connection's line of CLIENT LIST."},
	"client|kill": {
		"(<ip:port>|[ID <id>] [TYPE <type>] [USER <username>] [ADDR <ip:port>] [LADDR <ip:port>] [SKIPME (YES|NO)])",
		"Close the connection from an address, or all that match every filter given.",
	},
	"client|list":     {"[TYPE (NORMAL|MASTER|REPLICA|PUBSUB)|ID <id> [<id> ...]]", "Describe the connections, one to a line."},
	"client|no-evict": {"(ON|OFF)", "Keep this connection open when clients are closed to free memory."},
	"client|no-touch": {"(ON|OFF)", "Keep this connection's commands from counting as uses of their keys."},
	"client|pause":    {"<milliseconds> [WRITE|ALL]", "Make all commands, or only writes, wait for that long."},
	"client|reply":    {"(ON|OFF|SKIP)", "Turn this connection's replies on or off, or drop the next one."},
	"client|setinfo":  {"(LIB-NAME <name>|LIB-VER <version>)", "Record the client library, for CLIENT LIST to show."},
	"client|setname":  {"<name>", "Name this connection, for CLIENT LIST to show."},
	"client|tracking": {
		"(ON|OFF) [REDIRECT <id>] [BCAST] [PREFIX <prefix> ...] [OPTIN|OPTOUT] [NOLOOP]",
		"Ask to be told when keys change that this connection may have cached.",
	},
	"client|trackinginfo": {"", "Show this connection's tracking options."},
	"client|unblock":      {"<id> [TIMEOUT|ERROR]", "End a connection's blocking command, as a timeout would or with an error."},
	"client|unpause":      {"", "End CLIENT PAUSE early."},

	"command|count":           {"", "Count the commands. COMMAND alone describes them all."},
	"command|docs":            {"[<command> ...]", "Show the documentation of some commands, or of all."},
	"command|getkeys":         {"<command> [<arg> ...]", "List the keys that a call names."},
	"command|getkeysandflags": {"<command> [<arg> ...]", "List the keys that a call names, with what it does to each."},
	"command|info":            {"[<command> ...]", "Show the arity, flags and key positions of some commands, or of all."},
	"command|list":            {"[FILTERBY (MODULE <name>|ACLCAT <category>|PATTERN <pattern>)]", "List the commands' names."},

	"config|get":       {"<pattern> [<pattern> ...]", "Show the settings whose names match."},
	"config|resetstat": {"", "Set INFO's counters back to zero."},
	"config|rewrite":   {"", "Write the changed settings to the settings file."},
	"config|set":       {"<setting> <value> [<setting> <value> ...]", "Change settings."},

	"function|delete":  {"<library>", "Remove a library with its functions."},
	"function|dump":    {"", "Return all libraries as a payload for FUNCTION RESTORE."},
	"function|flush":   {"[ASYNC|SYNC]", "Remove all libraries."},
	"function|kill":    {"", "Stop the running function, unless it has written."},
	"function|list":    {"[LIBRARYNAME <pattern>] [WITHCODE]", "Describe the libraries and their functions."},
	"function|load":    {"[REPLACE] <code>", "Add the library that the code's first line names."},
	"function|restore": {"<payload> [APPEND|REPLACE|FLUSH]", "Load the libraries in a payload from FUNCTION DUMP."},
	"function|stats":   {"", "Show the running function, and count the libraries and functions."},

	"latency|doctor":    {"", "Describe the recorded delays in words."},
	"latency|graph":     {"<event>", "Draw one event's recent delays as text."},
	"latency|histogram": {"[<command> ...]", "Count the calls of some commands, or of all, by how long they took."},
	"latency|history":   {"<event>", "List one event's recent delays, each with its time."},
	"latency|latest":    {"", "Show each event's latest delay and its longest."},
	"latency|reset":     {"[<event> ...]", "Forget the delays of some events, or of all."},

	"memory|doctor":       {"", "Describe the use of memory in words."},
	"memory|malloc-stats": {"", "Show the allocator's own figures."},
	"memory|purge":        {"", "Give unused memory back to the system."},
	"memory|stats":        {"", "Show what the memory is used for."},
	"memory|usage":        {"<key> [SAMPLES <count>]", "Show how many bytes a key and its value take."},

	"module|list":   {"", "List the loaded modules."},
	"module|load":   {"<path> [<arg> ...]", "Load a module from a file."},
	"module|loadex": {"<path> [CONFIG <name> <value> ...] [ARGS <arg> ...]", "Load a module from a file, with settings."},
	"module|unload": {"<name>", "Remove a loaded module."},

	"object|encoding": {"<key>", "Name the form in which a key's value is stored."},
	"object|freq":     {"<key>", "Show how often a key is used, on a logarithmic scale. It needs an LFU policy."},
	"object|idletime": {"<key>", "Show how many seconds ago a key was last used."},
	"object|refcount": {"<key>", "Count the references to a key's value."},

	"pubsub|channels":      {"[<pattern>]", "List the channels that have subscribers."},
	"pubsub|numpat":        {"", "Count the patterns that have subscribers."},
	"pubsub|numsub":        {"[<channel> ...]", "Count each channel's subscribers, apart from those of patterns."},
	"pubsub|shardchannels": {"[<pattern>]", "List the shard channels that have subscribers."},
	"pubsub|shardnumsub":   {"[<channel> ...]", "Count each shard channel's subscribers."},

	"script|debug":  {"(YES|SYNC|NO)", "Choose whether this connection's scripts run in a debugger, if there is one."},
	"script|exists": {"<sha1> [<sha1> ...]", "Say of each digest whether its script is cached."},
	"script|flush":  {"[ASYNC|SYNC]", "Forget all cached scripts."},
	"script|kill":   {"", "Stop the running script, unless it has written."},
	"script|load":   {"<script>", "Cache a script without running it, and return its digest for EVALSHA."},

	"slowlog|get":   {"[<count>]", "Show the latest slow commands: 10 unless told otherwise, and all for -1."},
	"slowlog|len":   {"", "Count the commands in the slow log."},
	"slowlog|reset": {"", "Empty the slow log."},

	"xgroup|create":         {"<key> <group> (<id>|$) [MKSTREAM] [ENTRIESREAD <count>]", "Add a group that reads the entries after an ID. MKSTREAM creates a missing stream."},
	"xgroup|createconsumer": {"<key> <group> <consumer>", "Add a consumer to a group."},
	"xgroup|delconsumer":    {"<key> <group> <consumer>", "Remove a consumer, and forget what was pending for it."},
	"xgroup|destroy":        {"<key> <group>", "Remove a group with its consumers."},
	"xgroup|setid":          {"<key> <group> (<id>|$) [ENTRIESREAD <count>]", "Make a group go on with the entries after an ID."},

	"xinfo|consumers": {"<key> <group>", "Describe a group's consumers."},
	"xinfo|groups":    {"<key>", "Describe a stream's groups."},
	"xinfo|stream":    {"<key> [FULL [COUNT <count>]]", "Describe a stream. FULL adds its entries, groups and consumers."},
}
