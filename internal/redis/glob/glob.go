// Package glob matches the patterns of KEYS, SCAN and PSUBSCRIBE.
//
//	?      any one byte
//	*      any run of bytes
//	[abc]  one of the bytes; [a-c] is a range and [^a] a complement
//	\x     the byte x itself
//
// As in Redis no pattern is malformed: a class left open runs to the end of the
// pattern, and a last backslash stands for itself.
package glob

// Match reports whether pattern matches all of text. foldCase ignores the case
// of ASCII letters.
//
// Only the latest star is ever widened, since whatever an earlier one could
// take, it can take too. That bounds the work by len(pattern) * len(text).
//
// As in Redis, only the empty pattern matches an empty text. KEYS and SCAN
// treat a lone star as no filter, without asking here.
func Match(pattern, text []byte, foldCase bool) bool {
	if len(text) == 0 {
		return len(pattern) == 0
	}
	afterStar, starEnd := -1, 0
	at := 0
	for position := 0; position < len(text); {
		if at < len(pattern) && pattern[at] == '*' {
			at++
			if at == len(pattern) {
				return true
			}
			afterStar, starEnd = at, position
			continue
		}
		if width, ok := matchByte(pattern[at:], text[position], foldCase); ok {
			at += width
			position++
			continue
		}
		if afterStar < 0 {
			return false
		}
		starEnd++
		at, position = afterStar, starEnd
	}
	for at < len(pattern) && pattern[at] == '*' {
		at++
	}
	return at == len(pattern)
}

// matchByte holds b against the first element of pattern, and returns that
// element's width.
func matchByte(pattern []byte, b byte, foldCase bool) (width int, ok bool) {
	switch {
	case len(pattern) == 0:
		return 0, false
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '[':
		return matchClass(pattern, b, foldCase)
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, fold(pattern[1], foldCase) == fold(b, foldCase)
	}
	return 1, fold(pattern[0], foldCase) == fold(b, foldCase)
}

func matchClass(pattern []byte, b byte, foldCase bool) (width int, ok bool) {
	rest := pattern[1:]
	complement := len(rest) > 0 && rest[0] == '^'
	if complement {
		rest = rest[1:]
	}
	for len(rest) > 0 && rest[0] != ']' {
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			ok = ok || rest[1] == b
			rest = rest[2:]
		case len(rest) > 2 && rest[1] == '-':
			ok = ok || inRange(b, rest[0], rest[2], foldCase)
			rest = rest[3:]
		default:
			ok = ok || fold(rest[0], foldCase) == fold(b, foldCase)
			rest = rest[1:]
		}
	}
	return min(len(pattern)-len(rest)+1, len(pattern)), ok != complement
}

// inRange takes its ends in either order. Redis compares signed bytes.
func inRange(b, first, last byte, foldCase bool) bool {
	if int8(first) > int8(last) {
		first, last = last, first
	}
	value := int8(fold(b, foldCase))
	return int8(fold(first, foldCase)) <= value && value <= int8(fold(last, foldCase))
}

func fold(b byte, foldCase bool) byte {
	if foldCase && 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}
