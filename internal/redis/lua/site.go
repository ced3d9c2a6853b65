package lua

import (
	"strconv"
	"strings"
)

// site is an operation in the source, with what an error there can say about it.
type site struct {
	Place
	operands [2]operand
}

// operand says which variable a value came from.
type operand struct {
	role role
	name string
}

type role uint8

const (
	unnamed role = iota
	local
	upvalue
	global
	field
	method
)

func (r role) String() string {
	return [...]string{"", "local", "upvalue", "global", "field", "method"}[r]
}

// prefix is what an error's text starts with. Code written in Go has no site.
func (s *site) prefix() string {
	if s == nil {
		return ""
	}
	return displayName(s.Source) + ":" + strconv.Itoa(s.Line) + ": "
}

// displayName spells a chunk's name: a label after @ or =, or else the source.
func displayName(source string) string {
	const maxLabelBytes, maxSourceBytes = 59, 43
	if strings.HasPrefix(source, "@") || strings.HasPrefix(source, "=") {
		return source[1:min(len(source), 1+maxLabelBytes)]
	}
	shown := source[:min(len(source), maxSourceBytes)]
	if end := strings.IndexAny(shown, "\r\n"); end >= 0 {
		shown = shown[:end]
	}
	if shown != source {
		shown += "..."
	}
	return `[string "` + shown + `"]`
}

// anonymous is the same place without the operands' names.
func (s *site) anonymous() *site {
	if s == nil {
		return nil
	}
	return &site{Place: s.Place}
}
