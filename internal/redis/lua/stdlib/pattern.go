package stdlib

import (
	"strings"

	"keyway/internal/redis/lua"
)

const (
	// maxCaptures is Lua's.
	maxCaptures = 32
	// maxPatternDepth bounds the choices that can be open at once.
	maxPatternDepth = 5000
	// A call may take half a second or so, and more for a long subject. Backtracking
	// needs exponential time for some patterns, which would otherwise never end.
	baseMatchSteps    = 1 << 26
	matchStepsPerByte = 64

	noMatch = -1
)

// The ends of captures that hold no text.
const (
	stillOpen    = -1
	positionOnly = -2
)

// matcher matches a Lua pattern by backtracking. A malformed pattern is an error
// only when matching gets to the fault, as in Lua.
type matcher struct {
	call             lua.Call
	subject, pattern string
	isAnchored       bool
	stepsLeft        int

	start, end   int
	captures     [maxCaptures]struct{ start, end int }
	captureCount int
}

func newMatcher(c lua.Call, subject, pattern string) matcher {
	c.SpendBytes(len(pattern))
	pattern, isAnchored := strings.CutPrefix(UntilNUL(pattern), "^")
	steps := baseMatchSteps + matchStepsPerByte*len(subject)
	return matcher{call: c, subject: subject, pattern: pattern, isAnchored: isAnchored, stepsLeft: steps}
}

// search finds the first match that starts at from or later.
func (m *matcher) search(from int) bool {
	for m.start = from; m.start <= len(m.subject); m.start++ {
		m.captureCount = 0
		if m.end = m.match(m.start, m.pattern, 0); m.end != noMatch || m.isAnchored {
			return m.end != noMatch
		}
	}
	return false
}

func (m *matcher) spend(steps int) {
	m.call.Spend(steps)
	if m.stepsLeft -= steps; m.stepsLeft < 0 {
		m.call.Failf("pattern too complex")
	}
}

// match returns where pattern ends if it starts at the offset at.
func (m *matcher) match(at int, pattern string, depth int) (end int) {
	if depth > maxPatternDepth {
		m.call.Failf("pattern too complex")
	}
	for at != noMatch && pattern != "" {
		m.spend(1)
		switch first, escaped := pattern[0], escapedByte(pattern); {
		case first == '(':
			return m.openCapture(at, pattern[1:], depth+1)
		case first == ')':
			return m.closeCapture(at, pattern[1:], depth+1)
		case pattern == "$":
			return offsetIf(at == len(m.subject), at)
		case escaped == 'b':
			at, pattern = m.balanced(at, pattern[2:])
		case escaped == 'f':
			at, pattern = m.frontier(at, pattern[2:])
		case isDigit(escaped):
			at, pattern = m.backReference(at, int(escaped)-'1'), pattern[2:]
		default:
			class, rest := m.cutClass(pattern)
			if rest != "" && strings.IndexByte("*+?-", rest[0]) >= 0 {
				return m.repetition(at, class, rest[0], rest[1:], depth+1)
			}
			at, pattern = offsetIf(m.accepts(class, at), at+1), rest
		}
	}
	return at
}

func offsetIf(isMatch bool, offset int) int {
	if isMatch {
		return offset
	}
	return noMatch
}

// escapedByte returns the byte after a leading %, or 0.
func escapedByte(pattern string) byte {
	if len(pattern) > 1 && pattern[0] == '%' {
		return pattern[1]
	}
	return 0
}

func (m *matcher) repetition(at int, class string, quantifier byte, rest string, depth int) (end int) {
	if quantifier == '-' {
		for ; ; at++ {
			if end = m.match(at, rest, depth); end != noMatch || !m.accepts(class, at) {
				return end
			}
		}
	}
	shortest, longest := at, at
	if quantifier == '+' {
		shortest++
	}
	for (quantifier != '?' || longest == at) && m.accepts(class, longest) {
		longest++
	}
	for end = noMatch; end == noMatch && longest >= shortest; longest-- {
		end = m.match(longest, rest, depth)
	}
	return end
}

func (m *matcher) openCapture(at int, rest string, depth int) (end int) {
	if m.captureCount == maxCaptures {
		m.call.Failf("too many captures")
	}
	capture := &m.captures[m.captureCount]
	capture.start, capture.end = at, stillOpen
	if strings.HasPrefix(rest, ")") {
		capture.end, rest = positionOnly, rest[1:]
	}
	m.captureCount++
	if end = m.match(at, rest, depth); end == noMatch {
		m.captureCount--
	}
	return end
}

func (m *matcher) closeCapture(at int, rest string, depth int) (end int) {
	for i := m.captureCount - 1; i >= 0; i-- {
		if capture := &m.captures[i]; capture.end == stillOpen {
			capture.end = at
			if end = m.match(at, rest, depth); end == noMatch {
				capture.end = stillOpen
			}
			return end
		}
	}
	m.call.Failf("invalid pattern capture")
	return noMatch
}

func (m *matcher) backReference(at, index int) (end int) {
	if index < 0 || index >= m.captureCount || m.captures[index].end == stillOpen {
		m.call.Failf("invalid capture index")
	}
	capture := m.captures[index]
	if capture.end == positionOnly {
		return noMatch
	}
	text := m.subject[capture.start:capture.end]
	m.spend(len(text) / 16)
	return offsetIf(strings.HasPrefix(m.subject[at:], text), at+len(text))
}

// balanced is %bxy.
func (m *matcher) balanced(at int, pattern string) (end int, rest string) {
	if len(pattern) < 2 {
		m.call.Failf("unbalanced pattern")
	}
	if !strings.HasPrefix(m.subject[at:], pattern[:1]) {
		return noMatch, ""
	}
	open := 1
	for end = at + 1; end < len(m.subject) && open > 0; end++ {
		m.spend(1)
		switch m.subject[end] {
		case pattern[1]:
			open--
		case pattern[0]:
			open++
		}
	}
	return offsetIf(open == 0, end), pattern[2:]
}

// frontier is %f[set]. Beyond both ends of the subject lies a NUL.
func (m *matcher) frontier(at int, pattern string) (end int, rest string) {
	if !strings.HasPrefix(pattern, "[") {
		m.call.Failf("missing '[' after '%%f' in pattern")
	}
	set, rest := m.cutClass(pattern)
	m.spend(len(set))
	var before, after byte
	if at > 0 {
		before = m.subject[at-1]
	}
	if at < len(m.subject) {
		after = m.subject[at]
	}
	return offsetIf(!inSet(set, before) && inSet(set, after), at), rest
}

// cutClass splits off what stands for one byte: x, %x or [set].
func (m *matcher) cutClass(pattern string) (class, rest string) {
	size := 1
	switch pattern[0] {
	case '%':
		if size = 2; len(pattern) < size {
			m.call.Failf("malformed pattern (ends with '%%')")
		}
	case '[':
		if strings.HasPrefix(pattern, "[^") {
			size++
		}
		// The first byte of a set is a member, even if it is ].
		for first := size; size < len(pattern) && (size == first || pattern[size] != ']'); size++ {
			if pattern[size] == '%' {
				size++
			}
		}
		if size++; size > len(pattern) {
			m.call.Failf("malformed pattern (missing ']')")
		}
		m.spend(size / 4)
	}
	return pattern[:size], pattern[size:]
}

func (m *matcher) accepts(class string, at int) bool {
	if m.spend(1 + len(class)/4); at >= len(m.subject) {
		return false
	}
	switch b := m.subject[at]; class[0] {
	case '.':
		return true
	case '%':
		return inClass(class[1], b)
	case '[':
		return inSet(class, b)
	default:
		return class[0] == b
	}
}

func inSet(set string, b byte) bool {
	members, isNegated := strings.CutPrefix(set[1:len(set)-1], "^")
	for members != "" {
		var found bool
		switch {
		case members[0] == '%' && len(members) > 1:
			found, members = inClass(members[1], b), members[2:]
		case len(members) > 2 && members[1] == '-':
			found, members = members[0] <= b && b <= members[2], members[3:]
		default:
			found, members = members[0] == b, members[1:]
		}
		if found {
			return !isNegated
		}
	}
	return isNegated
}

// inClass is %name in the C locale. A capital letter is the complement.
func inClass(name, b byte) bool {
	var found bool
	switch toLower(name) {
	case 'a':
		found = isLower(toLower(b))
	case 'c':
		found = b < ' ' || b == 0x7F
	case 'd':
		found = isDigit(b)
	case 'l':
		found = isLower(b)
	case 'p':
		found = ' ' < b && b < 0x7F && !inClass('w', b)
	case 's':
		found = b == ' ' || '\t' <= b && b <= '\r'
	case 'u':
		found = b != toLower(b)
	case 'w':
		found = isDigit(b) || isLower(toLower(b))
	case 'x':
		found = isDigit(b) || 'a' <= toLower(b) && toLower(b) <= 'f'
	case 'z':
		found = b == 0
	default:
		return name == b
	}
	return found == isLower(name)
}

// captured returns a capture. A pattern without any captures its whole match.
func (m *matcher) captured(index int) lua.Value {
	start, end := m.start, m.end
	if index < m.captureCount {
		start, end = m.captures[index].start, m.captures[index].end
	} else if index > 0 {
		m.call.Failf("invalid capture index")
	}
	switch end {
	case stillOpen:
		m.call.Failf("unfinished capture")
	case positionOnly:
		return lua.Int(start + 1)
	}
	return part(m.call.Thread, m.subject, m.subject[start:end])
}

func (m *matcher) pushCaptures() {
	for i := range max(m.captureCount, 1) {
		m.call.Push(m.captured(i))
	}
}
