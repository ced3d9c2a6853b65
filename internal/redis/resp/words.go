package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const wordSeparators = " \t\r\n"

// SplitWords appends the words of an inline command or a redis.conf line to
// dst. Double quotes allow the escapes \n, \r, \t, \b, \a and \xHH, single
// quotes only \'. ok is false if a quote is left open or is not followed by a
// space. Unquoted words point into line.
func SplitWords(dst [][]byte, line []byte) (words [][]byte, ok bool) {
	for {
		for len(line) > 0 && isSpace(line[0]) {
			line = line[1:]
		}
		if len(line) == 0 {
			return dst, true
		}
		end := bytes.IndexAny(line, wordSeparators+`"'`)
		if end < 0 {
			end = len(line)
		}
		word, rest := line[:end:end], line[end:]
		if len(rest) > 0 && !isSpace(rest[0]) {
			if word, rest, ok = appendUnquoted(word, rest[1:], rest[0]); !ok {
				return dst, false
			}
		}
		dst, line = append(dst, word), rest
	}
}

func isSpace(char byte) bool { return char == ' ' || char >= '\t' && char <= '\r' }

// appendUnquoted appends text up to the closing quote, and returns what follows it.
func appendUnquoted(word, text []byte, quote byte) (_, rest []byte, ok bool) {
	for len(text) > 0 {
		char, size := text[0], 1
		switch {
		case char == quote:
			return word, text[1:], len(text) == 1 || isSpace(text[1])
		case char != '\\' || len(text) == 1:
		case quote == '"':
			char, size = unescape(text)
		case text[1] == quote:
			char, size = quote, 2
		}
		word, text = append(word, char), text[size:]
	}
	return word, nil, false
}

// unescape decodes the backslash sequence at the start of text.
func unescape(text []byte) (char byte, size int) {
	if text[1] == 'x' && len(text) >= 4 {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
