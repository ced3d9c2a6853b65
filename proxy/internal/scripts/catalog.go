package scripts

import (
	"strings"
	"sync"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/task"
)

// catalogLife is how long a function's source is believed. Where proxies make claims, a change through any of them ends that at once.
const catalogLife = time.Second

// functionCatalog has the functions that have been called, by name in lower case.
type functionCatalog struct {
	mutex  sync.RWMutex
	byName map[string]listedFunction
	// changedAt is when a library was last replaced or deleted.
	changedAt time.Duration
}

type listedFunction struct {
	*code
	askedAt time.Duration
}

// find also reports whether the source is the present one.
func (f *functionCatalog) find(name []byte, now time.Duration) (known *code, isFresh bool) {
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	listed := f.byName[strings.ToLower(string(name))]
	return listed.code, listed.code != nil && listed.askedAt > f.changedAt && now-listed.askedAt < catalogLife
}

// ForgetFunctions follows a change of the pool's libraries.
func (c *Cache) ForgetFunctions(now time.Duration) {
	c.functions.mutex.Lock()
	defer c.functions.mutex.Unlock()
	c.functions.changedAt = now
}

// learn takes a reply to FUNCTION LIST WITHCODE, and returns the function with a name, or nil.
func (f *functionCatalog) learn(libraries []resp.Value, name []byte, askedAt time.Duration) *code {
	for _, library := range libraries {
		libraryName, _ := library.Field("library_name")
		functions, _ := library.Field("functions")
		for _, function := range functions.Elements {
			if own, _ := function.Field("name"); !strings.EqualFold(own.String(), string(name)) || fence.IsLibrary(libraryName.String()) {
				continue
			}
			source, _ := library.Field("library_code")
			return f.add(describeFunction(function, libraryName.String(), source.String()), askedAt)
		}
	}
	return nil
}

func describeFunction(listed resp.Value, library, source string) *code {
	name, _ := listed.Field("name")
	flags, _ := listed.Field("flags")
	function := &code{source: source, name: name.String(), library: library}
	for _, flag := range flags.Elements {
		function.flags = append(function.flags, flag.String())
	}
	return function
}

// add keeps what has been learned of a function whose source is the same.
func (f *functionCatalog) add(function *code, askedAt time.Duration) *code {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.byName == nil || len(f.byName) == maxLearnedFunctions {
		f.byName = map[string]listedFunction{}
	}
	name := strings.ToLower(function.name)
	if known := f.byName[name].code; known != nil && known.source == function.source {
		function = known
	}
	f.byName[name] = listedFunction{function, askedAt}
	return function
}

// findFunction asks for one library if it knows which, and otherwise for all that any shard has.
func (c *Cache) findFunction(t *task.Task, name []byte) (*code, error) {
	now := t.Pool().Process.Clock()
	known, isFresh := c.functions.find(name, now)
	if isFresh {
		return known, nil
	}
	if known != nil {
		listing := t.Call(t.Pool().AnyShard(), "FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", known.library)
		if function := c.functions.learn(listing.Elements, name, now); function != nil {
			return function, nil
		}
	}
	listings := t.Broadcast("FUNCTION", "LIST", "WITHCODE")
	for _, listing := range listings {
		if function := c.functions.learn(listing.Elements, name, now); function != nil {
			return function, nil
		}
	}
	if best := listings.Best(); best.IsError() {
		return nil, errorIn(best)
	}
	return nil, script.ErrNoFunction
}
