package script

import (
	"slices"
	"strings"

	"keyway/internal/redis/lua/stdlib"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// Flags are what a program declares about itself.
type Flags uint8

// The flags. The two about clusters are accepted and listed only.
const (
	NoWrites Flags = 1 << iota
	AllowOOM
	AllowStale
	noCluster
	allowCrossSlotKeys
	// Undeclared marks a script without a #! line, which is judged by what it does.
	Undeclared
)

func flagNames() []string {
	return []string{"no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"}
}

// Has reports whether any of the wanted flags is set.
func (f Flags) Has(wanted Flags) bool { return f&wanted != 0 }

// Names lists the flags as FUNCTION LIST does.
func (f Flags) Names() (names []string) {
	for bit, name := range flagNames() {
		if f.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return names
}

// flagNamed returns 0 for an unknown name.
func flagNamed(name string) Flags {
	if bit := slices.Index(flagNames(), name); bit >= 0 {
		return 1 << bit
	}
	return 0
}

// cutHeader splits off the #! line. The body keeps the line's end, so that lines
// keep their numbers.
func cutHeader(source string) (header, body string, isEnded bool) {
	end := strings.IndexByte(stdlib.UntilNUL(source), '\n')
	if end < 0 {
		return "", "", false
	}
	return source[:end], source[end:], true
}

func parseScriptHeader(source string) (flags Flags, body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return Undeclared, source, nil
	}
	header, body, isEnded := cutHeader(source)
	words, areQuotesClosed := resp.SplitWords(nil, []byte(header))
	switch {
	case !isEnded:
		return 0, "", reply.Errorf("ERR Invalid script shebang")
	case !areQuotesClosed:
		return 0, "", reply.Errorf("ERR Invalid engine in script shebang")
	case string(words[0]) != "#!lua":
		return 0, "", reply.Errorf("ERR Unexpected engine in script shebang: %s", words[0])
	}
	for _, word := range words[1:] {
		names, isFlags := strings.CutPrefix(string(word), "flags=")
		if !isFlags {
			return 0, "", reply.Errorf("ERR Unknown lua shebang option: %s", word)
		}
		for name := range strings.SplitSeq(names, ",") {
			if flags |= flagNamed(name); flagNamed(name) == 0 && names != "" {
				return 0, "", reply.Errorf("ERR Unexpected flag in script shebang: %s", name)
			}
		}
	}
	return flags, body, nil
}

func parseLibraryHeader(source string) (name, body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return "", "", reply.Errorf("ERR Missing library metadata")
	}
	header, body, isEnded := cutHeader(source)
	words, areQuotesClosed := resp.SplitWords(nil, []byte(header))
	if !isEnded || !areQuotesClosed {
		return "", "", reply.Errorf("ERR Invalid library metadata")
	}
	const prefix = "name="
	for i, word := range words[1:] {
		switch {
		case len(word) < len(prefix) || !strings.EqualFold(string(word[:len(prefix)]), prefix):
			return "", "", reply.Errorf("ERR Invalid metadata value given: %s", word)
		case i > 0:
			return "", "", reply.Errorf("ERR Invalid metadata value, name argument was given multiple times")
		}
		name = string(word[len(prefix):])
	}
	switch engine := string(words[0][len("#!"):]); {
	case len(words) == 1:
		return "", "", reply.Errorf("ERR Library name was not given")
	case !isValidName(name):
		return "", "", reply.Errorf("ERR " + nameComplaint)
	case !strings.EqualFold(engine, "lua"):
		return "", "", reply.Errorf("ERR Engine '%s' not found", engine)
	}
	return name, body, nil
}

// nameComplaint is Redis's for the names of functions too.
const nameComplaint = "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long"

func isValidName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	return name != "" && strings.Trim(name, allowed) == ""
}

// Body returns a script's or library's code without its #! line. Lines keep their numbers.
func Body(source string) string {
	if _, body, isEnded := cutHeader(source); isEnded && strings.HasPrefix(source, "#!") {
		return body
	}
	return source
}
