package command

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// argument is a part of a command's syntax, as COMMAND DOCS describes it.
type argument struct {
	name string
	kind argumentKind
	// token is the keyword that comes first, if any.
	token string
	// repeatsToken says that the keyword comes again with each of several values.
	isOptional, isMultiple, repeatsToken bool
	// parts are the choices of kindChoice, or the members of kindBlock.
	parts []argument
}

// argumentKind has Redis's names.
type argumentKind string

const (
	kindString   argumentKind = "string"
	kindKey      argumentKind = "key"
	kindInteger  argumentKind = "integer"
	kindDouble   argumentKind = "double"
	kindPattern  argumentKind = "pattern"
	kindUnixTime argumentKind = "unix-time"
	kindToken    argumentKind = "pure-token"
	kindChoice   argumentKind = "oneof"
	kindBlock    argumentKind = "block"
)

// namesByKind has the names that always stand for one kind of value. Any other is a string.
var namesByKind = map[argumentKind][]string{
	kindKey: strings.Fields("key key1 key2 newkey source sourcekey src destination destkey dst"),
	kindInteger: strings.Fields("bit bits capacity count cursor db decrement destination-db entries-added expansion frequency index index1 index2 " +
		"limit milliseconds min-match-len ms num-matches numfields numids numkeys numlocal numreplicas offset port protover rank seconds ttl version"),
	kindDouble:   strings.Fields("error-rate height latitude longitude radius score width"),
	kindPattern:  {"pattern"},
	kindUnixTime: {"unix-time-seconds", "unix-time-milliseconds"},
}

var syntaxWords = regexp.MustCompile(`<[^>]+>|[][()|]|[^][()| ]+`)

// syntaxParser holds the words that are yet to be read.
type syntaxParser []string

// parseSyntax reads the notation of a [helpText]: <value>, KEYWORD, [optional], (one|other), and [repeated ...].
func parseSyntax(text string) []argument {
	p := syntaxParser(syntaxWords.FindAllString(text, -1))
	return p.sequence()
}

func (p *syntaxParser) take(word string) bool {
	found := len(*p) > 0 && (*p)[0] == word
	if found {
		*p = (*p)[1:]
	}
	return found
}

// sequence reads up to the end of a choice or of a group.
func (p *syntaxParser) sequence() (all []argument) {
	for len(*p) > 0 && !slices.Contains([]string{"|", "]", ")", "..."}, (*p)[0]) {
		all = foldRepeat(append(all, p.item()))
	}
	for i := len(all) - 2; i >= 0; i-- { // A keyword and the value that it introduces are one argument.
		if keyword, value := all[i], all[i+1]; keyword.kind == kindToken && !keyword.isOptional && value.token == "" && !value.isOptional {
			value.token = keyword.token
			all = slices.Replace(all, i, i+2, value)
		}
	}
	return all
}

func (p *syntaxParser) item() argument {
	word := (*p)[0]
	switch *p = (*p)[1:]; word[0] {
	case '[', '(':
		group := p.choices()
		if p.take("...") {
			if group.kind == kindBlock { // Its keyword leads the whole.
				group.token, group.parts[0].token = group.parts[0].token, ""
			}
			group.isMultiple, group.repeatsToken = true, group.token != ""
		}
		if group.isOptional = p.take("]"); !group.isOptional {
			p.take(")")
		}
		return group
	case '<':
		value := argument{name: strings.Trim(word, "<>"), kind: kindString}
		for kind, names := range namesByKind {
			if slices.Contains(names, value.name) {
				value.kind = kind
			}
		}
		return value
	}
	return argument{name: strings.ToLower(word), kind: kindToken, token: word}
}

func (p *syntaxParser) choices() argument {
	all := []argument{joined(kindBlock, "-", p.sequence())}
	for p.take("|") {
		all = append(all, joined(kindBlock, "-", p.sequence()))
	}
	return joined(kindChoice, "-or-", all)
}

// joined makes one argument of several, and names it after them.
func joined(kind argumentKind, separator string, parts []argument) argument {
	if len(parts) == 1 {
		return parts[0]
	}
	var names []string
	for _, part := range parts {
		names = append(names, cmp.Or(strings.ToLower(part.token), part.name))
	}
	return argument{name: strings.Join(names, separator), kind: kind, parts: parts}
}

// foldRepeat turns "x [x ...]" at the end of a sequence into an x that must come once and may come again.
func foldRepeat(all []argument) []argument {
	before, last := all[:len(all)-1], all[len(all)-1]
	if !last.isOptional || !last.isMultiple {
		return all
	}
	once := last.parts
	if last.kind != kindBlock {
		once = []argument{{name: last.name, kind: last.kind, parts: last.parts}}
	}
	start := len(before) - len(once)
	if start < 0 || !reflect.DeepEqual(before[start:], once) {
		return all
	}
	last.isOptional = false
	return append(before[:start], last)
}
