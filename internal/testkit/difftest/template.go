package difftest

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var tokenPattern = regexp.MustCompile(`[#=*]?\{|[\[\]()|};]|[^\s\[\](){}|;]+`)

// expand makes commands from a template, which reads like Redis's documentation:
//
//	WORD      itself
//	$word     an argument made by that word
//	[a b|c]   nothing, or one of the alternatives
//	(a b|c)   one of the alternatives
//	{a b}     one to four times
//	*{a b}    up to 200 times
//	#{a b}    like { }, with the number of times in front
//	={a b}    as often as the latest #{ }
//	a; b      two commands
//	...       a command of any family in the run that is compared byte for byte
//	+++       the same, but one that names several keys
func (s *source) expand(template string) [][]string {
	e := expansion{source: s, commands: [][]string{nil}}
	e.sequence(tokenPattern.FindAllString(template, -1))
	return slices.DeleteFunc(e.commands, func(args []string) bool { return len(args) == 0 })
}

type expansion struct {
	*source
	commands [][]string
}

func (e *expansion) emit(args ...string) {
	last := len(e.commands) - 1
	e.commands[last] = append(e.commands[last], args...)
}

func (e *expansion) sequence(tokens []string) {
	for len(tokens) > 0 {
		token := tokens[0]
		tokens = tokens[1:]
		switch {
		case nesting(token) > 0:
			var alternatives [][]string
			alternatives, tokens = splitGroup(tokens)
			for range e.times(token) {
				e.sequence(alternatives[e.IntN(len(alternatives))])
			}
		case token == ";":
			e.commands = append(e.commands, nil)
		case token == "...":
			e.emit(e.plainCommand()...)
		case token == "+++":
			e.emit(e.commandOfSeveralKeys()...)
		case len(token) > 1 && token[0] == '$':
			e.emit(e.word(token[1:]))
		default:
			e.emit(token)
		}
	}
}

// times says how often the group that opener starts is expanded.
func (e *expansion) times(opener string) int {
	switch opener {
	case "[":
		return e.IntN(2)
	case "{":
		return 1 + e.IntN(4)
	case "*{":
		return 1 + e.IntN(200)
	case "#{":
		e.repeats = 1 + e.IntN(3)
		e.emit(strconv.Itoa(e.repeats))
		return e.repeats
	case "={":
		return e.repeats
	}
	return 1
}

func nesting(token string) int {
	switch {
	case token == "[" || token == "(" || strings.HasSuffix(token, "{"):
		return 1
	case token == "]" || token == ")" || token == "}":
		return -1
	}
	return 0
}

// splitGroup takes the tokens after an opener.
func splitGroup(tokens []string) (alternatives [][]string, rest []string) {
	depth, start := 0, 0
	for i, token := range tokens {
		if depth += nesting(token); depth < 0 {
			return append(alternatives, tokens[start:i]), tokens[i+1:]
		}
		if depth == 0 && token == "|" {
			alternatives, start = append(alternatives, tokens[start:i]), i+1
		}
	}
	panic("difftest: a group is left open in " + strings.Join(tokens, " "))
}
