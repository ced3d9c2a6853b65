package command

import (
	"slices"
	"strings"
)

// text returns a command's syntax and purpose. A subcommand without any has its container's purpose.
func (s *Spec) text() helpText {
	if s.Parent == nil {
		return commandTexts[s.Name]
	}
	if text, found := helpTexts[s.Name]; found {
		return text
	}
	if strings.HasSuffix(s.Name, "|help") {
		return helpText{purpose: "List the subcommands of " + s.Parent.Title() + "."}
	}
	return s.Parent.text()
}

// docs answers COMMAND DOCS.
func (w *catalogWriter) docs(specs []*Spec) {
	w.pairs(len(specs))
	for _, spec := range specs {
		w.texts(spec.Name)
		if given := w.Docs[spec.Name]; given != nil && spec.Subcommands == nil {
			w.out = append(w.out, given...)
			continue
		}
		text := spec.text()
		arguments := parseSyntax(text.arguments)
		w.pairs(2 + count(arguments != nil) + count(spec.Subcommands != nil))
		w.texts("summary", text.purpose, "group", spec.Group)
		if arguments != nil {
			w.texts("arguments")
			w.arguments(arguments, &keyNumbering{runs: spec.publishedKeys()})
		}
		if spec.Subcommands != nil {
			w.texts("subcommands")
			w.docs(w.childrenOf(spec))
		}
	}
}

// keyNumbering pairs the keys in a command's syntax with its key specifications, which are in the same order.
type keyNumbering struct {
	runs []publishedKey
	seen int
}

// next returns the specification of the next argument, if that names keys. The last takes all keys that are left over.
func (n *keyNumbering) next(a argument) (index int, namesKeys bool) {
	patterns := slices.IndexFunc(n.runs, func(k publishedKey) bool { return k.search == searchPatterns })
	if a.kind != kindKey {
		return patterns, a.kind == kindPattern && patterns >= 0
	}
	if n.seen == patterns {
		n.seen++
	}
	n.seen++
	return min(n.seen, len(n.runs)) - 1, true
}

func (w *catalogWriter) arguments(all []argument, keys *keyNumbering) {
	w.array(len(all))
	for _, a := range all {
		var flags []string
		for i, isSet := range []bool{a.isOptional, a.isMultiple, a.repeatsToken} {
			if isSet {
				flags = append(flags, [...]string{"optional", "multiple", "multiple_token"}[i])
			}
		}
		keyIndex, isKey := keys.next(a)
		w.pairs(3 + count(isKey) + count(a.token != "") + count(flags != nil))
		w.texts("name", a.name, "type", string(a.kind))
		if a.parts == nil {
			w.texts("display_text", a.name)
		}
		if isKey {
			w.texts("key_spec_index")
			w.numbers(keyIndex)
		}
		if a.token != "" {
			w.texts("token", strings.Trim(a.token, `"`))
		}
		if flags != nil {
			w.texts("flags")
			w.names("", flags)
		}
		if a.parts != nil {
			w.texts("arguments")
			w.arguments(a.parts, keys)
		}
	}
}

func count(isPresent bool) int {
	if isPresent {
		return 1
	}
	return 0
}
