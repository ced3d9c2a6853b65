package reach

import (
	"iter"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

// token is a word, a string, a comment or one other character, by Lua's own rules.
type token struct {
	text string
	at   int
}

func (t token) isComment() bool { return strings.HasPrefix(t.text, "--") }

func isWordByte(b byte) bool {
	return b == '_' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
}

func tokens(source string) iter.Seq[token] {
	return func(yield func(token) bool) {
		for at := 0; at < len(source); {
			size := tokenSize(source[at:])
			if source[at] > ' ' && !yield(token{source[at : at+size], at}) {
				return
			}
			at += size
		}
	}
}

func tokenSize(rest string) (size int) {
	switch first := rest[0]; {
	case strings.HasPrefix(rest, "--"):
		if long := longSize(rest[2:]); long > 0 {
			return 2 + long
		} else if end := strings.IndexAny(rest, "\r\n"); end >= 0 {
			return end
		}
		return len(rest)
	case first == '"' || first == '\'':
		for size = 1; size < len(rest) && rest[size] != first; size++ {
			if rest[size] == '\\' {
				size++
			}
		}
		return min(size+1, len(rest))
	case strings.HasPrefix(rest, ".."):
		return 2
	}
	for size < len(rest) && isWordByte(rest[size]) {
		size++
	}
	return max(size, longSize(rest), 1)
}

// longSize measures what lies in long brackets, as [==[ this ]==] does, or returns 0.
func longSize(rest string) int {
	inside, opens := strings.CutPrefix(rest, "[")
	level := len(inside) - len(strings.TrimLeft(inside, "="))
	if !opens || !strings.HasPrefix(inside[level:], "[") {
		return 0
	}
	closing := "]" + inside[:level] + "]"
	if end := strings.Index(rest[len(closing):], closing); end >= 0 {
		return end + 2*len(closing)
	}
	return len(rest)
}

// withoutComments puts a space for each.
func withoutComments(source string) string {
	var code strings.Builder
	copied := 0
	for t := range tokens(source) {
		if t.isComment() {
			code.WriteString(source[copied:t.at] + " ")
			copied = t.at + len(t.text)
		}
	}
	return code.String() + source[copied:]
}

// Instrument has every redis.call pass its arguments through a function, as in redis.call(check("GET", key)).
// Each call stays on its line, and so do its errors. It reports false if the calls cannot all be found.
func Instrument(body, function, check string) (string, bool) {
	a, ok := analyse(body, function)
	if !ok || a.escapes {
		return "", false
	}
	callees := map[string]bool{}
	for _, s := range a.sites {
		if s.callsRedis {
			callees[spelling(s.call.Func)] = true
		}
	}
	instrumented := wrapArguments(body, callees, check)
	// A spelling may mean another function elsewhere, and a call can be written in more ways. So the result is analysed too.
	a, ok = analyse(instrumented, function)
	isWrong := func(s site) bool {
		var argument *ast.FuncCallExpr
		if len(s.call.Args) == 1 {
			argument, _ = s.call.Args[0].(*ast.FuncCallExpr)
		}
		name, _ := nameOf(argument)
		return s.callsRedis != (name == check)
	}
	return instrumented, ok && !a.escapes && !slices.ContainsFunc(a.sites, isWrong)
}

// spelling is empty for anything but a name, or a field of one.
func spelling(callee ast.Expr) string {
	switch e := callee.(type) {
	case *ast.IdentExpr:
		return e.Value
	case *ast.AttrGetExpr:
		if field, ok := e.Key.(*ast.StringExpr); ok {
			return spelling(e.Object) + "." + field.Value
		}
	}
	return ""
}

func wrapArguments(source string, callees map[string]bool, check string) string {
	var code strings.Builder
	var wrapped []bool // for each parenthesis that is open
	copied, callee, previous, isDefined := 0, "", "", false
	insert := func(at int, text string) {
		code.WriteString(source[copied:at] + text)
		copied = at
	}
	for t := range tokens(source) {
		switch {
		case t.isComment():
			continue
		case t.text == "(":
			if wrapped = append(wrapped, callee != "" && callees[callee] && !isDefined); wrapped[len(wrapped)-1] {
				insert(t.at+1, check+"(")
			}
			callee = ""
		case t.text == ")" && len(wrapped) > 0:
			if wrapped[len(wrapped)-1] {
				insert(t.at, ")")
			}
			wrapped, callee = wrapped[:len(wrapped)-1], ""
		case t.text == "." || t.text == ":" || previous == "." || previous == ":":
			callee = callee[max(len(callee)-maxSpellingBytes, 0):] + t.text
		default:
			callee, isDefined = t.text, previous == "function"
		}
		previous = t.text
	}
	return code.String() + source[copied:]
}

// maxSpellingBytes keeps a long chain of fields from being copied again for each.
const maxSpellingBytes = 256
