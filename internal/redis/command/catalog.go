package command

import (
	"slices"
	"strings"

	"keyway/internal/redis/resp"
)

// Catalog answers questions about the commands that one server has.
type Catalog struct {
	// Has reports whether the server has a command. A container counts as soon
	// as one of its subcommands does.
	Has func(*Spec) bool
	// Match reports whether a glob pattern matches a name, ignoring case.
	Match func(pattern, name []byte) bool
	// Others are commands outside the table, from [FromInfo].
	Others []*Spec
	// Docs are encoded entries of COMMAND DOCS by command name, which are shown in place of the table's own.
	Docs map[string][]byte
}

// Answers reports whether [Catalog.AppendReply] takes a command: COMMAND, its
// subcommands, and every container's HELP.
func Answers(spec *Spec) bool {
	return spec.Name == "command" || strings.HasPrefix(spec.Name, "command|") || strings.HasSuffix(spec.Name, "|help")
}

// AppendReply appends the reply to a command for which [Answers] holds.
func (c Catalog) AppendReply(dst []byte, protocol resp.Protocol, spec *Spec, args [][]byte) []byte {
	w := catalogWriter{Catalog: c, out: dst, protocol: protocol}
	switch spec.Name {
	case "command":
		w.infos(c.topLevel())
	case "command|count":
		w.out = resp.AppendInt(w.out, int64(len(c.topLevel())))
	case "command|info":
		w.infos(c.named(args[2:]))
	case "command|docs":
		w.docs(slices.DeleteFunc(c.named(args[2:]), func(s *Spec) bool { return s == nil }))
	case "command|list":
		w.list(args[2:])
	case "command|getkeys", "command|getkeysandflags":
		w.keysOf(args[2:], spec.Name == "command|getkeysandflags")
	default:
		w.out = appendHelp(w.out, spec.Parent, c.Has)
	}
	return w.out
}

func (c Catalog) has(spec *Spec) bool {
	return spec != nil && (c.Has(spec) || slices.ContainsFunc(spec.Subcommands, c.Has))
}

func (c Catalog) where(wanted func(*Spec) bool) (found []*Spec) {
	for _, spec := range slices.Concat(specs[Other+1:], c.Others) {
		if wanted(spec) && c.has(spec) {
			found = append(found, spec)
		}
	}
	return found
}

func (c Catalog) topLevel() []*Spec { return c.childrenOf(nil) }

func (c Catalog) childrenOf(parent *Spec) []*Spec {
	return c.where(func(s *Spec) bool { return s.Parent == parent })
}

// named returns the commands with these names, nil for unknown ones, or all.
func (c Catalog) named(names [][]byte) []*Spec {
	if len(names) == 0 {
		return c.topLevel()
	}
	found := make([]*Spec, len(names))
	for i, name := range names {
		spec := Named(string(name))
		if other := slices.IndexFunc(c.Others, func(s *Spec) bool { return strings.EqualFold(s.Name, string(name)) }); other >= 0 {
			spec = c.Others[other]
		}
		if c.has(spec) {
			found[i] = spec
		}
	}
	return found
}

type catalogWriter struct {
	Catalog
	out      []byte
	protocol resp.Protocol
}

func (w *catalogWriter) array(length int) { w.out = resp.AppendArrayHeader(w.out, length) }
func (w *catalogWriter) set(length int)   { w.out = resp.AppendSetHeader(w.out, w.protocol, length) }
func (w *catalogWriter) pairs(count int)  { w.out = resp.AppendMapHeader(w.out, w.protocol, count) }
func (w *catalogWriter) fail(text string) { w.out = resp.AppendError(w.out, text) }

func (w *catalogWriter) texts(texts ...string) {
	for _, text := range texts {
		w.out = resp.AppendBulkString(w.out, text)
	}
}

func (w *catalogWriter) numbers(numbers ...int) {
	for _, number := range numbers {
		w.out = resp.AppendInt(w.out, int64(number))
	}
}

func (w *catalogWriter) names(prefix string, names []string) {
	w.set(len(names))
	for _, name := range names {
		w.out = resp.AppendSimple(w.out, prefix+name)
	}
}

func (w *catalogWriter) infos(specs []*Spec) {
	w.array(len(specs))
	for _, spec := range specs {
		if spec == nil {
			w.out = resp.AppendNull(w.out, w.protocol)
			continue
		}
		w.array(10)
		w.texts(spec.Name)
		w.numbers(spec.Arity)
		w.names("", spec.Flags.Names())
		w.numbers(spec.FirstKey, spec.LastKey, spec.KeyStep)
		w.names("@", spec.Categories.Names())
		w.set(len(tips[spec.Name]))
		w.texts(tips[spec.Name]...)
		w.keySpecs(spec)
		if spec.Subcommands == nil {
			w.set(0)
		} else {
			w.infos(w.childrenOf(spec))
		}
	}
}

func (w *catalogWriter) list(filter [][]byte) {
	var wanted func(*Spec) bool
	switch {
	case len(filter) == 0:
		wanted = func(*Spec) bool { return true }
	case len(filter) != 3 || !Is(filter[0], "filterby"):
	case Is(filter[1], "module"):
		wanted = func(*Spec) bool { return false }
	case Is(filter[1], "aclcat"):
		category := CategoryNamed(strings.ToLower(string(filter[2])))
		wanted = func(s *Spec) bool { return s.Categories&category != 0 }
	case Is(filter[1], "pattern"):
		wanted = func(s *Spec) bool { return w.Match(filter[2], []byte(s.Name)) }
	}
	if wanted == nil {
		w.fail(ErrSyntax.Error())
		return
	}
	found := w.where(wanted)
	w.array(len(found))
	for _, spec := range found {
		w.texts(spec.Name)
	}
}

func (w *catalogWriter) keysOf(args [][]byte, withAccess bool) {
	spec, err := Resolve(args)
	switch {
	case !w.has(spec):
		w.fail("ERR Invalid command specified")
		return
	case !spec.HasKeys():
		w.fail("ERR The command has no key arguments")
		return
	case err != nil:
		w.fail("ERR Invalid number of arguments specified for command")
		return
	}
	count := len(spec.KeyIndexes(nil, args))
	if count == 0 && !spec.Flags.Has(NoMandatoryKeys) {
		w.fail("ERR Invalid arguments specified for command")
		return
	}
	w.array(count)
	for index, access := range spec.Keys(args) {
		if withAccess {
			w.array(2)
		}
		w.out = resp.AppendBulk(w.out, args[index])
		if withAccess {
			w.names("", spec.narrow(access, args).names())
		}
	}
}
