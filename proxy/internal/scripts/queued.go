package scripts

import (
	"maps"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/script"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/interpret"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

var (
	functionLoad    = command.Named("function|load")
	functionDelete  = command.Named("function|delete")
	functionFlush   = command.Named("function|flush")
	functionRestore = command.Named("function|restore")
)

func changesLibraries(cmd *call.Call) bool {
	return cmd.Spec == functionLoad || cmd.Spec == functionDelete || cmd.Spec == functionFlush || cmd.Spec == functionRestore
}

func callsFunction(cmd *call.Call) bool { return call.Has(cmd.Spec, call.CallsFunction) }

// callsAfterChange reports whether some commands call a function after they have changed the libraries.
func callsAfterChange(commands []*call.Call) bool {
	first := slices.IndexFunc(commands, changesLibraries)
	return first >= 0 && slices.ContainsFunc(commands[first:], callsFunction)
}

// queuedLibraries are the pool's, as a transaction's commands so far will leave them. The shards get
// such changes only after the rest of the transaction, so its calls cannot rely on what they have.
type queuedLibraries struct {
	// functions are by name in lower case. Those that the shards have already are without a source.
	functions map[string]*code
	// failure is why the shards' own are not known.
	failure error
}

func listLibraries(t *task.Task) *queuedLibraries {
	q, listings := &queuedLibraries{functions: map[string]*code{}}, t.Broadcast("FUNCTION", "LIST")
	if !listings.AnySucceeded() {
		q.failure = errorIn(listings.Best())
	}
	for _, listing := range listings {
		for _, library := range slices.DeleteFunc(listing.Elements, isOwnLibrary) {
			name, _ := library.Field("library_name")
			functions, _ := library.Field("functions")
			for _, listed := range functions.Elements {
				function := describeFunction(listed, name.String(), "")
				q.functions[strings.ToLower(function.name)] = function
			}
		}
	}
	return q
}

// errorIn takes the reply to a question that comes before any write.
func errorIn(reply outcome.Reply) error {
	if failure := reply.BeforeWriting().Failure; failure != nil {
		return failure
	}
	return reply.Decode().Err()
}

// find returns a function that the transaction brings, or nothing if the shards' own code is to run. q may be nil.
func (q *queuedLibraries) find(cmd *call.Call) (*code, error) {
	if q == nil || !callsFunction(cmd) {
		return nil, nil
	}
	switch function := q.functions[strings.ToLower(string(cmd.Args[1]))]; {
	case q.failure != nil:
		return nil, q.failure
	case function == nil:
		return nil, script.ErrNoFunction
	case function.isQueued:
		return function, nil
	}
	return nil, nil
}

// apply takes a command that [changesLibraries]. One that the shards will refuse changes nothing.
func (q *queuedLibraries) apply(t *task.Task, cmd *call.Call) {
	switch cmd.Spec {
	case functionDelete:
		removeLibrary(q.functions, string(cmd.Args[2]))
	case functionFlush:
		if isFlushWellFormed(cmd) {
			clear(q.functions)
		}
	case functionLoad:
		options, source := cmd.Args[2:len(cmd.Args)-1], string(cmd.Args[len(cmd.Args)-1])
		if len(options) == 0 {
			q.add(t, script.Append, source)
		} else if !slices.ContainsFunc(options, func(option []byte) bool { return !command.Is(option, "replace") }) {
			q.add(t, script.Replace, source)
		}
	case functionRestore:
		sources, err := rdb.UnsealLibraries(cmd.Args[2])
		if policy, known := script.RestorePolicy(cmd.Args[3:]); known && err == nil {
			q.add(t, policy, sources...)
		}
	}
}

// add takes all the libraries or none.
func (q *queuedLibraries) add(t *task.Task, policy script.Policy, sources ...string) {
	libraries, err := interpret.Libraries(t, slices.DeleteFunc(sources, fence.IsSource))
	if err != nil {
		return
	}
	functions := maps.Clone(q.functions)
	if policy == script.Flush {
		clear(functions)
	}
	for _, library := range libraries {
		if removeLibrary(functions, library.Name) && policy == script.Append {
			return
		}
	}
	for _, library := range libraries {
		for _, function := range library.Functions {
			name := strings.ToLower(function.Name)
			if functions[name] != nil {
				return
			}
			functions[name] = &code{source: library.Source, name: function.Name, library: library.Name, flags: function.Flags.Names(), isQueued: true}
		}
	}
	q.functions = functions
}

func removeLibrary(functions map[string]*code, library string) (found bool) {
	before := len(functions)
	maps.DeleteFunc(functions, func(_ string, function *code) bool { return function.library == library })
	return len(functions) < before
}
