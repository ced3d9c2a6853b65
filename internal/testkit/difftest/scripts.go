package difftest

import (
	"crypto/sha1"
	"fmt"
	"strconv"
	"strings"
)

// No form here is damaged, since a damaged script is a syntax error, and those
// are worded differently. The words have their own faults instead.

func scriptFamily() family {
	const (
		relay   = "return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"
		relay3  = "redis.setresp(3) return {redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))}"
		reader  = "#!lua flags=no-writes\n" + relay
		writer  = "#!lua\n" + relay
		library = "#!lua name=%s\n" +
			"local function relay(keys, args) return redis.call(args[1], keys[1], unpack(args, 2)) end\n" +
			"redis.register_function{function_name = '%s', callback = relay, flags = {%s}}"
		// relayed is what follows the script: a key, a command, and its other arguments.
		relayed = " $keycount $script (GET|SET $member|INCRBY $integer|INCRBYFLOAT $float|DEL|TYPE|RPUSH {$member}|" +
			"LRANGE $index $index|LPOP [$count]|HSET $member $member|HGET $member|ZADD $float $member|" +
			"ZRANGE 0 -1 WITHSCORES|ZSCORE $member|BLPOP 0|GET $member|WATCH|NOSUCH)"
	)
	script, libraryName, function := oneOf(relay, relay3, reader, writer), oneOf("one", "two"), oneOf("f", "g", "G")
	return family{
		name: "script",
		words: words{
			"source":   script,
			"digest":   mostly(func(s *source) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script(s)))) }, oneOf("", "abc")),
			"keycount": mostly(oneOf("1"), oneOf("-1", "99", "x", "")),
			"program":  func(s *source) string { return s.luaProgram() },
			"shelf":    libraryName,
			"function": function,
			"library": func(s *source) string {
				return fmt.Sprintf(library, libraryName(s), function(s), oneOf("", "'no-writes'", "'allow-oom', 'no-cluster'")(s))
			},
		},
		forms: []form{
			{template: "(EVAL|EVAL|EVAL_RO) $source" + relayed, intact: true, weight: 4},
			{template: "(EVALSHA|EVALSHA|EVALSHA_RO) $digest" + relayed, intact: true, weight: 3},
			{template: "(FCALL|FCALL|FCALL_RO) $function" + relayed, intact: true, weight: 3},
			{template: "EVAL $program 0 $member $float", intact: true, weight: 10},
			{template: "SCRIPT (LOAD $source|EXISTS {$digest}|EXISTS $digest|KILL|FLUSH [SYNC|ASYNC|x])", intact: true},
			{template: "FUNCTION (LOAD [REPLACE] $library|LOAD REPLACE $library|DELETE $shelf|STATS|KILL|LIST [WITHCODE] LIBRARYNAME $shelf)", intact: true, weight: 2},
		},
	}
}

// luaProgram makes a script that shows the values of a random expression, or its error.
func (s *source) luaProgram() string {
	return "local a, b, t = ARGV[1], ARGV[2], {3, 'x', 1.5} " +
		"local function show(...) local r = {...} for i = 1, select('#', ...) do " +
		"r[i] = r[i] ~= r[i] and 'NaN' or type(r[i]) == 'table' and 'table' or tostring(r[i]) end return r end " +
		"return show(" + s.luaExpression(oneOf("N", "S", "S", "V")(s)[0], 1+s.IntN(3)) + ")"
}

// luaExpression makes a number (N), a string (S), any value (V), a pattern (P), a
// format (F), a struct's layout (L), JSON text (J) or a small integer (I).
func (s *source) luaExpression(sort byte, depth int) string {
	if s.IntN(40) == 0 && (sort == 'N' || sort == 'S') {
		sort = 'V'
	}
	switch sort {
	case 'I':
		return "(" + between(-4, 9)(s) + ")"
	case 'P':
		return s.luaJumble("a", "b", "1", ".", "%a", "%d", "%s", "%W", "[a-c]", "[^b]", "[%d.]", "*", "+", "-", "?",
			"(", ")", "(.)", "(%w+)", "()", "%1", "^", "$", "%b()", "%f[%w]", "%", "[", "]")
	case 'F':
		return strconv.Quote("%" + oneOf("", "", "-", "+", "0", " ", "#", "+0")(s) + oneOf("", "", "3", "12")(s) +
			oneOf("", "", ".0", ".2", ".17")(s) + oneOf("d", "i", "u", "x", "X", "o", "e", "E", "f", "g", "G", "s", "q")(s))
	case 'L':
		return s.luaJumble(">", "<", "!", "!2", "b", "B", "h", "H", "i", "I3", "l", "L", "f", "d", "x", "c2", "s", " ")
	case 'J':
		return s.luaJumble("[", "[", "]", "]", ",", "1", "-", "0", ".5", "e3", `"`, `"a"`, `\\`, `u00e9`, "null", "true", " ", "{", "}", ":")
	}
	var expression strings.Builder
	shape := luaShape(sort, depth)(s)
	for i := 0; i < len(shape); i++ {
		if shape[i] == '@' {
			i++
			expression.WriteString(s.luaExpression(shape[i], depth-1))
		} else {
			expression.WriteByte(shape[i])
		}
	}
	return expression.String()
}

// luaJumble makes a string literal of a few pieces.
func (s *source) luaJumble(pieces ...string) string {
	var text strings.Builder
	for range 1 + s.IntN(5) {
		text.WriteString(oneOf(pieces...)(s))
	}
	return "'" + text.String() + "'"
}

// luaShape makes an expression in which @N and the like stand for smaller ones.
// It avoids what depends on the C library or on Lua's code generator, such as the
// name that an error gives to the result of "and" and "or".
func luaShape(sort byte, depth int) func(*source) string {
	switch {
	case sort == 'N' && depth <= 0:
		return oneOf("1", "2", "7", "(-3)", "0.1", "2.5", "255", "65536", "1e15", "1700000000123", "(2^53)", "(-2^31)", "1e-7", "#a", "t[1]")
	case sort == 'S' && depth <= 0:
		return oneOf("a", "b", "'abc'", "'a1 b22 (c)'", "''", "' 12 '", "'0x1F'", "'aab.ba'", `'q"\\\n/\0'`, `'\200\127'`)
	case depth <= 0:
		return oneOf("nil", "true", "false", "t", "t.none", "@N", "@S")
	case sort == 'N':
		return oneOf("(@N + @N)", "(@N - @N)", "(@N * @N)", "(@N / 7)", "(@N % 7)", "(@N % -2.5)", "math.floor(@N)", "math.ceil(@N)",
			"math.max(@N, @N)", "math.abs(@N)", "math.fmod(@N, 3)", "#(@S)", "bit.bxor(@N, @N)", "bit.rshift(@N, @I)", "bit.rol(@N, @I)")
	case sort == 'S':
		return oneOf("(@S .. @S)", "(@N .. @S)", "string.sub(@S, @I, @I)", "string.rep(@S, @I)", "string.upper(@S)", "string.reverse(@S)",
			"(string.gsub(@S, @P, '<%0>'))", "(string.gsub(@S, @P, '%1', @I))", "string.format(@F, @N)", "table.concat({@S, @N}, @S)",
			"cjson.encode({@S, @N, {k = @N}})", "cmsgpack.pack(@N, {@S, @N})", "struct.pack(@L, @N, @N, @N)", "bit.tohex(@N, @I)")
	}
	return oneOf("(@N < @N)", "(@S == @S)", "select(1, @V and @V or @V)", "(not @V)", "tonumber(@S)", "string.find(@S, @P, @I)", "string.match(@S, @P)",
		"string.gmatch(@S, @P)()", "string.byte(@S, @I, @I)", "cjson.decode(@J)", "cmsgpack.unpack(cmsgpack.pack(@N, @S))",
		"struct.unpack(@L, @S)", "select(@I, @N, @S, @N)", "unpack(t, @I, @I)")
}
