package command

import "slices"

// publishedKey is a key specification as COMMAND shows it. Redis's terms cannot say how to walk a command's
// options, so a client looks for a keyword instead, and may be misled by a value that spells it.
type publishedKey struct {
	keySpec
	// keyword, if any, is looked for from position first, or backwards if that is negative. last then counts from the keyword's value.
	keyword string
	// limit is 2 if only half of the remaining arguments are keys.
	limit int
}

func (s *Spec) publishedKeys() (runs []publishedKey) {
	for _, k := range s.keys {
		after := func(keyword string, from, last int, access Access) publishedKey {
			return publishedKey{keySpec: keySpec{k.search, from, last, 1, access}, keyword: keyword}
		}
		switch k.search {
		case searchStreams:
			const shortestEnd = 3 // STREAMS, a key and an ID
			run := after("STREAMS", -s.Arity-shortestEnd, -1, k.access)
			run.limit = 2
			runs = append(runs, run)
		case searchGeoStore:
			runs = append(runs, after("STORE", k.first, 0, k.access), after("STOREDIST", k.first, 0, k.access))
		case searchMigrate:
			runs = append(runs, publishedKey{keySpec: at(migrateKeyIndex, k.access)[0]}, after("KEYS", -2, -1, k.access|incomplete))
		default:
			if slices.Contains([]string{"set", "bitfield", "delex"}, s.Name) { // See [Spec.narrow].
				k.access |= variableFlags
			}
			runs = append(runs, publishedKey{keySpec: k})
		}
	}
	return runs
}

func (w *catalogWriter) keySpecs(spec *Spec) {
	runs := spec.publishedKeys()
	w.set(len(runs))
	for _, k := range runs {
		w.pairs(3)
		w.texts("flags")
		w.names("", k.access.names())
		switch {
		case k.keyword != "":
			w.keyMethod("begin_search", "keyword", 2)
			w.texts("keyword", k.keyword, "startfrom")
			w.numbers(k.first)
			w.keyNumbers("find_keys", "range", []string{"lastkey", "keystep", "limit"}, k.last, k.step, k.limit)
		case k.search == searchSpan:
			if k.last > 0 {
				k.last -= k.first
			}
			w.keyNumbers("begin_search", "index", []string{"index"}, k.first)
			w.keyNumbers("find_keys", "range", []string{"lastkey", "keystep", "limit"}, k.last, k.step, k.limit)
		case k.search == searchCounted:
			w.keyNumbers("begin_search", "index", []string{"index"}, k.first)
			w.keyNumbers("find_keys", "keynum", []string{"keynumidx", "firstkey", "keystep"}, 0, 1, k.step)
		default:
			w.keyMethod("begin_search", "unknown", 0)
			w.keyMethod("find_keys", "unknown", 0)
		}
	}
}

// keyMethod starts one half of a key specification. So many fields must follow.
func (w *catalogWriter) keyMethod(role, kind string, fields int) {
	w.texts(role)
	w.pairs(2)
	w.texts("type", kind, "spec")
	w.pairs(fields)
}

func (w *catalogWriter) keyNumbers(role, kind string, fields []string, values ...int) {
	w.keyMethod(role, kind, len(fields))
	for i, field := range fields {
		w.texts(field)
		w.numbers(values[i])
	}
}
