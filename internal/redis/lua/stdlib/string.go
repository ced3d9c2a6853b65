package stdlib

import (
	"slices"
	"strings"

	"keyway/internal/redis/lua"
)

func stringLibrary() Library {
	return Library{
		"byte":    byteValues,
		"char":    fromByteValues,
		"dump":    func(c lua.Call) { c.OfKind(1, lua.KindFunction); c.Failf("unable to dump given function") },
		"find":    find,
		"format":  format,
		"gfind":   matches,
		"gmatch":  matches,
		"gsub":    substitute,
		"len":     func(c lua.Call) { c.Push(lua.Int(len(c.Text(1)))) },
		"lower":   changingCase('A', 'Z'),
		"match":   match,
		"rep":     repeat,
		"reverse": reverse,
		"sub":     func(c lua.Call) { c.Push(part(c.Thread, c.Text(1), span(c.Text(1), c.Long(2), c.LongOr(3, -1)))) },
		"upper":   changingCase('a', 'z'),
	}
}

// position resolves an index that counts from the end if it is negative.
func position(index, length int) int {
	if index < 0 {
		return max(index+length+1, 0)
	}
	return index
}

// span returns the bytes from first to last, which are Lua's indexes.
func span(text string, first, last int) string {
	first, last = max(position(first, len(text)), 1), min(position(last, len(text)), len(text))
	if first > last {
		return ""
	}
	return text[first-1 : last]
}

func byteValues(c lua.Call) {
	text := c.Text(1)
	first := position(c.LongOr(2, 1), len(text))
	text = span(text, first, c.LongOr(3, first))
	if !c.HasRoom(len(text)) {
		c.Failf("stack overflow (string slice too long)")
	}
	c.Spend(len(text))
	for i := range len(text) {
		c.Push(lua.Int(int(text[i])))
	}
}

func fromByteValues(c lua.Call) {
	text := c.Grow(nil, len(c.Args))
	for i := range c.Args {
		value := c.Int(i + 1)
		c.Require(value == int(byte(value)), i+1, "invalid value")
		text = append(text, byte(value))
	}
	c.Push(lua.OwnedString(text))
}

func changingCase(first, last byte) func(lua.Call) {
	return func(c lua.Call) {
		text := c.Append(nil, c.Text(1))
		for i, b := range text {
			if first <= b && b <= last {
				text[i] ^= 'a' - 'A'
			}
		}
		c.Push(lua.OwnedString(text))
	}
}

func repeat(c lua.Call) {
	text, count := c.Text(1), max(c.Int(2), 0)
	if len(text)*count > lua.MaxStringBytes {
		c.FailTooLong()
	}
	c.Reserve(len(text) * count)
	c.Push(lua.String(strings.Repeat(text, count)))
}

func reverse(c lua.Call) {
	text := c.Append(nil, c.Text(1))
	slices.Reverse(text)
	c.Push(lua.OwnedString(text))
}

func searchStart(c lua.Call, subject string) int {
	return min(max(position(c.LongOr(3, 1), len(subject))-1, 0), len(subject))
}

func find(c lua.Call) {
	subject, pattern := c.Text(1), c.Text(2)
	from := searchStart(c, subject)
	c.SpendBytes(len(pattern))
	if c.Arg(4).Truth() || !strings.ContainsAny(UntilNUL(pattern), "^$*+?.([%-") {
		if offset := strings.Index(subject[from:], pattern); offset >= 0 {
			c.SpendBytes(offset)
			c.Return(lua.Int(from+offset+1), lua.Int(from+offset+len(pattern)))
		} else {
			c.SpendBytes(len(subject) - from)
			c.Push(lua.Nil())
		}
		return
	}
	m := newMatcher(c, subject, pattern)
	if !m.search(from) {
		c.Push(lua.Nil())
		return
	}
	c.Return(lua.Int(m.start+1), lua.Int(m.end))
	for i := range m.captureCount {
		c.Push(m.captured(i))
	}
}

func match(c lua.Call) {
	m := newMatcher(c, c.Text(1), c.Text(2))
	if m.search(searchStart(c, m.subject)) {
		m.pushCaptures()
	} else {
		c.Push(lua.Nil())
	}
}

func matches(c lua.Call) {
	subject, pattern, from := c.Text(1), c.Text(2), 0
	c.Push(lua.Native(func(c lua.Call) {
		m := newMatcher(c, subject, pattern)
		m.isAnchored, m.pattern = false, UntilNUL(pattern) // Here ^ is an ordinary character.
		if m.search(from) {
			from = max(m.end, m.start+1)
			m.pushCaptures()
		}
	}))
}

func substitute(c lua.Call) {
	m, replacement := newMatcher(c, c.Text(1), c.Text(2)), c.Arg(3)
	limit := c.IntOr(4, len(m.subject)+1)
	template, isTemplate := replacement.ToText()
	c.Require(isTemplate || replacement.Table() != nil || replacement.Function() != nil, 3, "string/function/table expected")
	var result []byte
	count, copied := 0, 0
	for from := 0; count < limit && m.search(from); from = max(m.end, m.start+1) {
		result = c.Append(result, m.subject[copied:m.start])
		if isTemplate {
			result = m.expand(result, template)
		} else {
			result = c.Append(result, m.lookUp(replacement))
		}
		if count, copied = count+1, m.end; m.isAnchored {
			break
		}
	}
	c.Return(lua.OwnedString(c.Append(result, m.subject[copied:])), lua.Int(count))
}

// expand appends a template in which %0 is the match and %1 to %9 its captures.
func (m *matcher) expand(result []byte, template string) []byte {
	for {
		literal, rest, hasEscape := strings.Cut(template, "%")
		if result = m.call.Append(result, literal); !hasEscape {
			return result
		}
		m.call.Spend(1)
		var piece string
		switch {
		case rest == "":
			return m.call.Append(result, "\x00") // Lua 5.1 reads on into the terminator.
		case rest[0] == '0':
			piece = m.subject[m.start:m.end]
		case isDigit(rest[0]):
			piece = m.captured(int(rest[0] - '1')).String()
		default:
			piece = rest[:1]
		}
		result, template = m.call.Append(result, piece), rest[1:]
	}
}

// lookUp asks a table or a function what replaces the match.
func (m *matcher) lookUp(source lua.Value) string {
	var value lua.Value
	if source.Table() != nil {
		value = m.call.Index(source, m.captured(0))
	} else {
		var storage [maxCaptures]lua.Value
		args := storage[:max(m.captureCount, 1)]
		for i := range args {
			args[i] = m.captured(i)
		}
		value = m.call.Call(source, args...)
	}
	if !value.Truth() {
		return m.subject[m.start:m.end]
	}
	text, isText := value.ToText()
	if !isText {
		m.call.Failf("invalid replacement value (a %s)", value.Kind())
	}
	return text
}
