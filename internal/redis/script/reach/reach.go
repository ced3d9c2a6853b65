// Package reach finds out from its source which commands and keys a Lua script can use.
//
// It follows values through local variables and functions, in any order of execution. Whatever
// it cannot follow counts as anything, so a [Reach] may say too much but never too little.
package reach

import (
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/lua"
)

// Reach is all that a script can do to a server.
type Reach struct {
	// Commands are those that it spells out. OtherCommands says that it may call any.
	Commands      []Command
	OtherCommands bool
	// Keys are those that can be told from a call's arguments. OtherKeys says that it may use any.
	Keys      []Key
	OtherKeys bool
	// Escapes says that redis.call may be called from a place that cannot be told.
	Escapes bool
	// Opaque says that the script can get at the real redis table whatever is put in its place.
	Opaque bool
	// AsksRights says that it uses redis.acl_check_cmd.
	AsksRights bool
	// Invalid says that it does not compile.
	Invalid bool
}

// Command is one as a script spells it. With a subcommand, Name is still only the first word.
type Command struct {
	Name string
	Spec *command.Spec
}

// Origin is where a piece of text comes from.
type Origin uint8

// The origins.
const (
	literal Origin = iota + 1
	fromKeys
	fromArguments
)

// piece is a literal text, or an element of KEYS or ARGV: any, if index is 0.
type piece struct {
	origin Origin
	index  int
	text   string
}

// Key is a text made of pieces, of which at most one stands for any element.
type Key struct {
	pieces [4]piece
	count  int
	// IsPrefix says that anything may follow.
	IsPrefix bool
}

// IsDeclared reports whether the key is one of KEYS.
func (k Key) IsDeclared() bool { return k.count == 1 && !k.IsPrefix && k.pieces[0].origin == fromKeys }

// BeginsEmpty reports whether the key is built on an empty text in a call. That is how scripts
// say that there is none, such as a job without a parent, and they then take another branch.
func (k Key) BeginsEmpty(keys, arguments [][]byte) bool {
	k.count = 1
	return !slices.ContainsFunc(k.AppendTexts(nil, keys, arguments), func(text []byte) bool { return len(text) > 0 })
}

// AppendTexts appends all that the key can stand for in a call.
func (k Key) AppendTexts(texts, keys, arguments [][]byte) [][]byte {
	for choice, choices := 0, 1; choice < choices; choice++ {
		text := make([]byte, 0, usualKeyBytes)
		for _, p := range k.pieces[:k.count] {
			from, index := keys, p.index-1
			if p.origin == fromArguments {
				from = arguments
			}
			if p.origin != literal && p.index == 0 {
				index, choices = choice, len(from)
			}
			switch {
			case p.origin == literal:
				text = append(text, p.text...)
			case index >= len(from):
				return texts
			default:
				text = append(text, from[index]...)
			}
		}
		texts = append(texts, text)
	}
	return texts
}

const usualKeyBytes = 48

// OnlyDeclared reports whether every key of every command is one of KEYS. A command may still cover the whole keyspace.
func (r *Reach) OnlyDeclared() bool {
	return !r.OtherKeys && !slices.ContainsFunc(r.Keys, func(k Key) bool { return !k.IsDeclared() })
}

// Of analyses a script's body, or with the name of a function a library's.
func Of(body, function string) Reach {
	a, ok := analyse(body, function)
	if !ok {
		return Reach{OtherCommands: true, OtherKeys: true, Escapes: true, Opaque: true, Invalid: true}
	}
	r := Reach{Escapes: a.escapes, Opaque: a.opaque, AsksRights: a.asksRights}
	if function != "" {
		all := follow(a.statements, func(string) bool { return true })
		r.OtherCommands = all.escapes || all.state.isShared()
	}
	seen := map[Key]bool{}
	for _, s := range a.sites {
		if !s.callsRedis {
			continue
		}
		for _, v := range r.addCommands(s.arguments) {
			switch {
			case v.kind != text || a.doubts(v.key):
				r.OtherKeys = true
			case !seen[v.key]:
				seen[v.key], r.Keys = true, append(r.Keys, v.key)
			}
		}
	}
	r.OtherCommands = r.OtherCommands || r.Escapes
	r.OtherKeys = r.OtherKeys || r.OtherCommands
	return r
}

// analyse gives the parser no comment, so that no difference from Lua's own in where one ends can hide code.
func analyse(body, function string) (*analysis, bool) {
	statements, err := lua.Parse(withoutComments(body))
	if err != nil {
		return nil, false
	}
	return follow(statements, func(name string) bool { return strings.EqualFold(name, function) }), true
}

// addCommands takes the arguments of a redis.call, and returns what its keys may be.
func (r *Reach) addCommands(arguments list) (keys values) {
	for _, name := range r.literals(arguments.at(0)) {
		spec := command.Lookup([]byte(name))
		specs := []*command.Spec{spec}
		if spec != nil && spec.Subcommands != nil {
			specs = nil
			for _, subcommand := range r.literals(arguments.at(1)) {
				specs = append(specs, command.Named(spec.Name+"|"+subcommand))
			}
		}
		for _, spec := range specs {
			if spec == nil { // It may be a module's.
				r.OtherCommands = true
				continue
			}
			if called := (Command{name, spec}); !slices.Contains(r.Commands, called) {
				r.Commands = append(r.Commands, called)
			}
			keys = append(keys, keysOf(spec, arguments)...)
		}
	}
	return keys
}

func (r *Reach) literals(of values) (texts []string) {
	for _, v := range of {
		if text, ok := v.literal(); ok {
			texts = append(texts, text)
		} else {
			r.OtherCommands = true
		}
	}
	return texts
}

func keysOf(spec *command.Spec, arguments list) (keys values) {
	if !spec.HasKeys() {
		return nil
	}
	if spec.Flags.Has(command.MovableKeys) {
		return countedKeys(spec, arguments)
	}
	last := spec.LastKey
	if last < 0 && arguments.rest == nil {
		last += len(arguments.fixed)
	} else if last < 0 {
		last = len(arguments.fixed) + spec.KeyStep
	}
	for index := spec.FirstKey; index <= last; index += spec.KeyStep {
		keys = append(keys, arguments.at(index)...)
	}
	return keys
}

// countedKeys knows only the commands that say how many keys they have, and only if the script spells that number out.
func countedKeys(spec *command.Spec, arguments list) (keys values) {
	at := spec.KeyCountIndex()
	if at == 0 || arguments.rest != nil || len(arguments.at(at)) != 1 {
		return anything
	}
	count, _ := arguments.at(at)[0].literal()
	if _, err := strconv.Atoi(count); err != nil {
		return anything
	}
	args := make([][]byte, len(arguments.fixed))
	args[at] = []byte(count)
	for _, index := range spec.KeyIndexes(nil, args) {
		keys = append(keys, arguments.at(index)...)
	}
	return keys
}
