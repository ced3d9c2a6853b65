package stdlib

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"

	"keyway/internal/redis/lua"
)

// directive is one conversion of C's printf.
type directive struct {
	flags     string
	width     int
	precision int // -1 if there is none
	verb      byte
}

func format(c lua.Call) {
	var result []byte
	for rest, number := c.Text(1), 1; ; {
		literal, after, hasDirective := strings.Cut(rest, "%")
		if result = c.Append(result, literal); !hasDirective {
			c.Push(lua.OwnedString(result))
			return
		}
		c.Spend(1)
		if strings.HasPrefix(after, "%") {
			result, rest = c.Append(result, "%"), after[1:]
			continue
		}
		number++
		c.Require(number <= len(c.Args), number, "no value")
		var d directive
		if d, rest = cutDirective(c, after); d.verb == 'q' {
			result = appendLiteral(c, result, c.Text(number))
		} else {
			result = c.Append(result, d.apply(c, number))
		}
	}
}

func cutDirective(c lua.Call, text string) (d directive, rest string) {
	const allFlags = "-+ #0"
	rest = strings.TrimLeft(text, allFlags)
	if d.flags = text[:len(text)-len(rest)]; len(d.flags) > len(allFlags) {
		c.Failf("invalid format (repeated flags)")
	}
	d.width, rest = cutTwoDigits(rest)
	if d.precision = -1; strings.HasPrefix(rest, ".") {
		d.precision, rest = cutTwoDigits(rest[1:])
	}
	if rest == "" {
		c.Failf("invalid option '%%' to 'format'")
	}
	if d.verb = rest[0]; isDigit(d.verb) {
		c.Failf("invalid format (width or precision too long)")
	}
	return d, rest[1:]
}

func cutTwoDigits(text string) (number int, rest string) {
	for digits := 0; digits < 2 && text != "" && isDigit(text[0]); digits++ {
		number, text = number*10+int(text[0]-'0'), text[1:]
	}
	return number, text
}

func (d directive) has(flag string) bool { return strings.Contains(d.flags, flag) }

func (d directive) apply(c lua.Call, number int) string {
	switch d.verb {
	case 'c':
		return UntilNUL(d.pad("", string([]byte{byte(c.Int(number))}), false))
	case 'd', 'i':
		whole := lua.Truncate(c.Number(number))
		return d.integer(d.sign(whole < 0), strings.TrimPrefix(strconv.FormatInt(whole, 10), "-"))
	case 'o', 'u', 'x', 'X':
		return d.unsigned(lua.TruncateUnsigned(c.Number(number)))
	case 'e', 'E', 'f', 'g', 'G':
		return d.float(c.Number(number))
	case 's':
		// Lua passes a long string by, and gives C the others.
		const longBytes = 100
		text := c.Text(number)
		if d.precision >= 0 {
			text = text[:min(d.precision, len(text))]
		} else if len(text) >= longBytes {
			return text
		}
		return d.pad("", UntilNUL(text), false)
	}
	c.Failf("invalid option '%%%s' to 'format'", UntilNUL(string([]byte{d.verb})))
	return ""
}

func (d directive) sign(isNegative bool) string {
	switch {
	case isNegative:
		return "-"
	case d.has("+"):
		return "+"
	case d.has(" "):
		return " "
	}
	return ""
}

func (d directive) pad(prefix, body string, takesZeros bool) string {
	missing := max(d.width-len(prefix)-len(body), 0)
	switch {
	case d.has("-"):
		return prefix + body + strings.Repeat(" ", missing)
	case d.has("0") && takesZeros:
		return prefix + strings.Repeat("0", missing) + body
	}
	return strings.Repeat(" ", missing) + prefix + body
}

func (d directive) integer(prefix, digits string) string {
	if d.precision == 0 && digits == "0" {
		digits = ""
	}
	digits = strings.Repeat("0", max(d.precision-len(digits), 0)) + digits
	if d.verb == 'o' && d.has("#") && !strings.HasPrefix(digits, "0") {
		digits = "0" + digits
	}
	return d.pad(prefix, digits, d.precision < 0)
}

func (d directive) unsigned(whole uint64) string {
	switch d.verb {
	case 'o':
		return d.integer("", strconv.FormatUint(whole, 8))
	case 'u':
		return d.integer("", strconv.FormatUint(whole, 10))
	}
	prefix := ""
	if d.has("#") && whole != 0 {
		prefix = "0x"
	}
	return d.inVerbCase(d.integer(prefix, strconv.FormatUint(whole, 16)))
}

func (d directive) float(number float64) string {
	const defaultPrecision = 6
	verb, magnitude, precision := toLower(d.verb), math.Abs(number), d.precision
	if precision < 0 {
		precision = defaultPrecision
	}
	isFinite := magnitude <= math.MaxFloat64
	digits := lua.AppendFloat(nil, magnitude, verb, precision)
	if isFinite && d.has("#") {
		digits = fmt.Appendf(nil, "%#.*"+string(verb), precision, magnitude)
	}
	return d.inVerbCase(d.pad(d.sign(math.Signbit(number)), string(digits), isFinite))
}

func (d directive) inVerbCase(text string) string {
	if isLower(d.verb) {
		return text
	}
	return strings.ToUpper(text)
}

// appendLiteral is %q.
func appendLiteral(c lua.Call, result []byte, text string) []byte {
	result = c.Append(result, `"`)
	for i := range len(text) {
		piece := text[i : i+1]
		if special := bytes.IndexByte([]byte("\"\\\n\r\x00"), text[i]); special >= 0 {
			piece = [...]string{`\"`, `\\`, "\\\n", `\r`, `\000`}[special]
		}
		result = c.Append(result, piece)
	}
	return c.Append(result, `"`)
}
