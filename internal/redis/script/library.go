package script

import (
	"maps"
	"slices"
	"strings"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/lua"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// maxLoadTime is how long a library's own code may run, as in Redis.
const maxLoadTime = 500 * time.Millisecond

const errLoadTimeout = resp.ServerError("ERR FUNCTION LOAD timeout")

// Library is the functions of one FUNCTION LOAD.
type Library struct {
	Name, Source string
	// Functions is in the order of registration.
	Functions []*Program

	names map[string]struct{}
	// chunk is the compiled source.
	chunk lua.Value
}

// librarySet holds libraries whose functions' names do not clash.
type librarySet struct {
	byName    map[string]*Library
	functions map[string]*Program // by name in lower case
}

func newLibrarySet() librarySet { return librarySet{map[string]*Library{}, map[string]*Program{}} }

func (s librarySet) clone() librarySet {
	return librarySet{maps.Clone(s.byName), maps.Clone(s.functions)}
}

// add replaces the library of the same name. It changes nothing if it fails.
func (s librarySet) add(library *Library) error {
	for _, function := range library.Functions {
		if other := s.functions[strings.ToLower(function.Name)]; other != nil && other.Library.Name != library.Name {
			return reply.Errorf("ERR Function %s already exists", function.Name)
		}
	}
	s.remove(library.Name)
	s.byName[library.Name] = library
	for _, function := range library.Functions {
		s.functions[strings.ToLower(function.Name)] = function
	}
	return nil
}

func (s librarySet) remove(name string) (found bool) {
	library, found := s.byName[name]
	if found {
		for _, function := range library.Functions {
			delete(s.functions, strings.ToLower(function.Name))
		}
		delete(s.byName, name)
	}
	return found
}

// Function returns the function with a name in any case, or nil.
func (e *Engine) Function(name []byte) *Program {
	if function := e.libraries.functions[string(name)]; function != nil {
		return function
	}
	return e.libraries.functions[strings.ToLower(string(name))]
}

// Libraries returns the libraries in the order of their names.
func (e *Engine) Libraries() []*Library {
	return slices.SortedFunc(maps.Values(e.libraries.byName), func(a, b *Library) int { return strings.Compare(a.Name, b.Name) })
}

// LibrarySources returns the code of [Engine.Libraries].
func (e *Engine) LibrarySources() (sources []string) {
	for _, library := range e.Libraries() {
		sources = append(sources, library.Source)
	}
	return sources
}

// LibraryCounts returns the numbers of libraries and of their functions.
func (e *Engine) LibraryCounts() (libraries, functions int) {
	return len(e.libraries.byName), len(e.libraries.functions)
}

// DeleteLibrary reports whether there was such a library.
func (e *Engine) DeleteLibrary(name string) bool { return e.libraries.remove(name) }

// FlushLibraries deletes every library.
func (e *Engine) FlushLibraries() { e.libraries = newLibrarySet() }

// Policy says what becomes of the libraries that are there already.
type Policy uint8

// The policies.
const (
	Append  Policy = iota // keep them, and refuse another of the same name
	Replace               // keep those whose names do not come again
	Flush
)

// RestorePolicy takes the arguments of FUNCTION RESTORE that follow the payload.
func RestorePolicy(options [][]byte) (policy Policy, known bool) {
	switch {
	case len(options) > 1:
	case len(options) == 0 || command.Is(options[0], "append"):
		return Append, true
	case command.Is(options[0], "replace"):
		return Replace, true
	case command.Is(options[0], "flush"):
		return Flush, true
	}
	return Append, false
}

// LoadLibrary adds a library under Append or Replace, and returns its name.
func (e *Engine) LoadLibrary(source string, policy Policy) (name string, err error) {
	library, err := e.buildLibrary(source, e.libraries, policy)
	if err != nil {
		return "", err
	}
	return library.Name, e.libraries.add(library)
}

// RestoreLibraries adds all of the libraries or none.
func (e *Engine) RestoreLibraries(sources []string, policy Policy) error {
	restored := newLibrarySet()
	for _, source := range sources {
		library, err := e.buildLibrary(source, restored, Append)
		if err == nil {
			err = restored.add(library)
		}
		if err != nil {
			return err
		}
	}
	merged := newLibrarySet()
	if policy != Flush {
		merged = e.libraries.clone()
	}
	for name := range restored.byName {
		if merged.remove(name) && policy == Append {
			return reply.Errorf("ERR Library %s already exists", name)
		}
	}
	for _, library := range restored.byName {
		if err := merged.add(library); err != nil {
			return err
		}
	}
	e.libraries = merged
	return nil
}

// buildLibrary runs a library's code, which registers its functions.
func (e *Engine) buildLibrary(source string, others librarySet, policy Policy) (*Library, error) {
	name, body, err := parseLibraryHeader(source)
	if err != nil {
		return nil, err
	}
	if policy == Append && others.byName[name] != nil {
		return nil, reply.Errorf("ERR Library '%s' already exists", name)
	}
	chunk, err := lua.Compile("@user_function", body, e.libraryGlobals)
	if err != nil {
		return nil, reply.Errorf("ERR Error compiling function: %s", err)
	}
	return e.runLibrary(name, source, chunk)
}

// RenewLibrary runs a library's code again, so that its functions have fresh variables.
func (e *Engine) RenewLibrary(library *Library) error {
	renewed, err := e.runLibrary(library.Name, library.Source, library.chunk)
	if err != nil {
		return err
	}
	return e.libraries.add(renewed)
}

func (e *Engine) runLibrary(name, source string, chunk lua.Value) (*Library, error) {
	library := &Library{Name: name, Source: source, names: map[string]struct{}{}, chunk: chunk}
	e.loading, *e.libraryGlobals = library, *e.loadGlobals
	defer func() { e.loading, *e.libraryGlobals = nil, *e.callGlobals }()

	deadline := time.Now().Add(maxLoadTime)
	limits := lua.Limits{MaxMemoryBytes: e.host.MaxMemoryBytes(), Interrupt: func() error {
		if time.Now().After(deadline) {
			return errLoadTimeout
		}
		return nil
	}}
	if thrown := e.machine.Run(limits, func(t *lua.Thread) { t.Call(chunk) }); thrown != nil {
		return nil, reply.Errorf("ERR Error registering functions: %s", e.explain(thrown).Text)
	}
	if len(library.Functions) == 0 {
		return nil, reply.Errorf("ERR No functions registered")
	}
	return library, nil
}
