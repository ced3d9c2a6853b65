package stdlib

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"keyway/internal/redis/lua"
)

// token is a kind of JSON token. Punctuation stands for itself.
type token byte

const (
	tokenEnd token = iota
	tokenValue
	tokenInvalid
)

// jsonDecoder reads one token ahead. Its errors name tokens as cjson's do.
type jsonDecoder struct {
	*jsonSettings
	thread *lua.Thread
	data   string
	offset int

	token      token
	tokenStart int
	literal    lua.Value // for tokenValue
	fault      string    // for tokenInvalid
}

func (s *jsonSettings) decode(c lua.Call) {
	c.Require(len(c.Args) == 1, 1, "expected 1 argument")
	data := c.Text(1)
	if len(data) >= 2 && (data[0] == 0 || data[1] == 0) {
		c.Failf("JSON parser does not support UTF-16 or UTF-32")
	}
	c.SpendBytes(len(data))
	d := jsonDecoder{jsonSettings: s, thread: c.Thread, data: UntilNUL(data)}
	d.advance()
	value := d.value(1)
	d.require(d.token == tokenEnd, "the end")
	c.Push(value)
}

func (d *jsonDecoder) require(condition bool, expected string) {
	if !condition {
		d.thread.Failf("Expected %s but found %s at character %d", expected, d.tokenName(), d.tokenStart+1)
	}
}

func (d *jsonDecoder) tokenName() string {
	switch d.token {
	case tokenEnd:
		return "T_END"
	case tokenInvalid:
		return d.fault
	case tokenValue:
		if d.literal.Kind() == lua.KindUserdata {
			return "T_NULL"
		}
		return "T_" + strings.ToUpper(d.literal.Kind().String())
	}
	names := [...]string{"T_OBJ_BEGIN", "T_OBJ_END", "T_ARR_BEGIN", "T_ARR_END", "T_COLON", "T_COMMA"}
	return names[strings.IndexByte(jsonPunctuation, byte(d.token))]
}

const jsonPunctuation = "{}[]:,"

// skip passes the token if it is the one wanted.
func (d *jsonDecoder) skip(wanted token) bool {
	if d.token != wanted {
		return false
	}
	d.advance()
	return true
}

func (d *jsonDecoder) value(depth int) lua.Value {
	if literal := d.literal; d.skip(tokenValue) {
		return literal
	}
	d.require(d.token == '{' || d.token == '[', "value")
	if depth > min(d.decodeDepth, maxJSONDepth) {
		d.thread.Failf("Found too many nested data structures (%d) at character %d", depth, d.offset)
	}
	table, isObject := d.thread.NewTable(), d.token == '{'
	if d.advance(); isObject {
		d.members(table, depth+1)
	} else {
		d.elements(table, depth+1)
	}
	return table.Value()
}

func (d *jsonDecoder) members(table *lua.Table, depth int) {
	for more := d.token != '}'; more; more = d.skip(',') {
		key := d.literal
		d.require(key.Kind() == lua.KindString && d.skip(tokenValue), "object key string")
		d.require(d.skip(':'), "colon")
		table.Set(d.thread, key, d.value(depth))
	}
	d.require(d.skip('}'), "comma or object end")
}

func (d *jsonDecoder) elements(table *lua.Table, depth int) {
	for i, more := 1, d.token != ']'; more; i, more = i+1, d.skip(',') {
		table.Set(d.thread, lua.Int(i), d.value(depth))
	}
	d.require(d.skip(']'), "comma or array end")
}

func (d *jsonDecoder) advance() {
	d.thread.Spend(1)
	rest := strings.TrimLeft(d.data[d.offset:], " \t\n\r")
	d.offset = len(d.data) - len(rest)
	switch d.tokenStart = d.offset; {
	case rest == "":
		d.token = tokenEnd
	case strings.IndexByte(jsonPunctuation, rest[0]) >= 0:
		d.token, d.offset = token(rest[0]), d.offset+1
	case rest[0] == '"':
		d.scanText()
	case strings.HasPrefix(rest, "true"):
		d.accept(lua.Bool(true), len("true"))
	case strings.HasPrefix(rest, "false"):
		d.accept(lua.Bool(false), len("false"))
	case strings.HasPrefix(rest, "null"):
		d.accept(lua.Null(), len("null"))
	default:
		d.scanNumber(rest)
	}
}

func (d *jsonDecoder) accept(literal lua.Value, size int) {
	d.token, d.literal, d.offset = tokenValue, literal, d.offset+size
}

func (d *jsonDecoder) reject(fault string) {
	d.token, d.fault, d.tokenStart = tokenInvalid, fault, d.offset
}

// scanNumber takes what C's strtod takes, unless invalid numbers are turned off.
func (d *jsonDecoder) scanNumber(rest string) {
	size, isStandard := numberPrefix(rest)
	number, ok := lua.ParseNumber(rest[:size])
	switch isAllowed := isStandard || d.decodeInvalid == on; {
	case ok && isAllowed:
		d.accept(lua.Number(number), size)
	case rest[0] == '.' || !isDigit(rest[0]) && rest[0] != '-' && (rest[0] != '+' || d.decodeInvalid == off):
		d.reject("invalid token")
	default:
		d.reject("invalid number")
	}
}

// numberPrefix measures the number at the start of text.
func numberPrefix(text string) (size int, isStandard bool) {
	const decimal, hexadecimal = "0123456789", "0123456789abcdefABCDEF"
	if text[0] == '.' {
		return 0, false
	}
	rest := cutOneOf(text, "+-")
	for _, word := range [...]string{"infinity", "inf", "nan"} {
		if len(rest) >= len(word) && strings.EqualFold(rest[:len(word)], word) {
			return len(text) - len(rest) + len(word), false
		}
	}
	digits, exponentMarks := decimal, "eE"
	isStandard = text[0] != '+' && (len(rest) < 2 || rest[0] != '0' || !isDigit(rest[1]) && toLower(rest[1]) != 'x')
	if len(rest) > 2 && strings.EqualFold(rest[:2], "0x") && inClass('x', rest[2]) {
		digits, exponentMarks, rest = hexadecimal, "pP", rest[2:]
	}
	rest = strings.TrimLeft(cutOneOf(strings.TrimLeft(rest, digits), "."), digits)
	if exponent := cutOneOf(rest, exponentMarks); len(exponent) < len(rest) {
		if exponent = cutOneOf(exponent, "+-"); exponent != "" && isDigit(exponent[0]) {
			rest = strings.TrimLeft(exponent, decimal)
		}
	}
	return len(text) - len(rest), isStandard
}

func cutOneOf(text, choices string) string {
	if text != "" && strings.IndexByte(choices, text[0]) >= 0 {
		return text[1:]
	}
	return text
}

func (d *jsonDecoder) scanText() {
	var text []byte
	for d.offset++; ; {
		rest := d.data[d.offset:]
		plain := strings.IndexAny(rest, `"\`)
		switch {
		case plain < 0:
			d.offset = len(d.data)
			d.reject("unexpected end of string")
			return
		case rest[plain] == '"' && text == nil:
			d.accept(part(d.thread, d.data, rest[:plain]), plain+1)
			return
		case rest[plain] == '"':
			d.accept(lua.OwnedString(d.thread.Append(text, rest[:plain])), plain+1)
			return
		}
		d.offset += plain
		character, size, fault := unescape(rest[plain:])
		if fault != "" {
			d.reject(fault)
			return
		}
		text = utf8.AppendRune(d.thread.Grow(d.thread.Append(text, rest[:plain]), utf8.UTFMax), character)
		d.offset += size
	}
}

// unescape reads the escape sequence at the start of text.
func unescape(text string) (character rune, size int, fault string) {
	if !strings.HasPrefix(text, `\u`) {
		if len(text) < 2 || strings.IndexByte(jsonEscapes, text[1]) < 0 {
			return 0, 0, "invalid escape code"
		}
		return rune(jsonEscaped[strings.IndexByte(jsonEscapes, text[1])]), 2, ""
	}
	character, ok := codeUnit(text)
	if size = codeUnitBytes; ok && utf16.IsSurrogate(character) {
		low, _ := codeUnit(text[size:])
		character, size = utf16.DecodeRune(character, low), 2*size
		ok = character != utf8.RuneError
	}
	if !ok {
		return 0, 0, "invalid unicode escape code"
	}
	return character, size, ""
}

const codeUnitBytes = len(`\u0000`)

func codeUnit(text string) (unit rune, ok bool) {
	if len(text) < codeUnitBytes || !strings.HasPrefix(text, `\u`) {
		return 0, false
	}
	number, err := strconv.ParseUint(text[2:codeUnitBytes], 16, 16)
	return rune(number), err == nil
}
