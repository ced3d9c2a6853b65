package difftest

import (
	"slices"
	"strconv"
	"strings"
)

func families() []family {
	return []family{
		stringFamily(),
		keyFamily(),
		expiryFamily(),
		listFamily(),
		hashFamily(),
		setFamily(),
		sortedSetFamily(),
		hyperLogLogFamily(),
		bitmapFamily(),
		streamFamily(),
		geoFamily(),
		sortFamily(),
		scriptFamily(),
		transactionFamily(),
		pubSubFamily(),
		connectionFamily(),
	}
}

// family describes a group of commands.
type family struct {
	// name is also a word: $list is one of the few keys of the list family, and
	// now and then a key of another.
	name string
	// words adds to the words that the templates of every family can use.
	words words
	forms []form
	// audit reads a whole value back. $it is each of the family's keys in turn.
	audit []form
}

// words maps the name of a word to what makes an argument for it.
type words map[string]func(*source) string

// form is one way to make a step.
type form struct {
	template string
	// rule compares replies that are not errors. The default is byte for byte.
	rule rule
	// weight makes the form that many times as likely as others.
	weight int
	// intact forms are never damaged.
	intact bool
	// safe refuses a command, damaged or not, that would block for long, take
	// much memory, or make the outcome depend on timing.
	safe func(args []string) bool
	// then returns a command that brings both servers to one state again, after
	// one that chooses at random.
	then func(args []string) []string
	// aged forms first give some of their keys a deadline, and then read back each key's type and deadline.
	aged bool
}

// oneOf makes a word that is one of a fixed few.
func oneOf(choices ...string) func(*source) string {
	return func(s *source) string { return choices[s.IntN(len(choices))] }
}

// between makes a word that is an integer in an inclusive range.
func between(least, most int) func(*source) string {
	return func(s *source) string { return strconv.Itoa(least + s.IntN(most-least+1)) }
}

// mostly makes a word that is now and then a rare one.
func mostly(usual, rare func(*source) string) func(*source) string {
	return func(s *source) string {
		if s.IntN(10) == 0 {
			return rare(s)
		}
		return usual(s)
	}
}

func commonWords() words {
	const maxInt, minInt = "9223372036854775807", "-9223372036854775808"
	short := oneOf("a", "b", "c", "d", "ab", "B", "1", "2", "3", "-7", "300", "70000")
	odd := oneOf("", "007", "+1", "-0", "1.5", "a b", "\xff\x00\r\n", "5000000000", maxInt, minInt, strings.Repeat("long", 20))
	return words{
		"member":  mostly(short, odd),
		"number":  between(0, 400),
		"name":    func(s *source) string { return "m" + between(0, 400)(s) },
		"count":   mostly(between(0, 5), oneOf("-1", "50", "1000")),
		"index":   mostly(between(-7, 7), oneOf("100", "-100", maxInt, minInt)),
		"integer": mostly(between(-20, 20), oneOf(maxInt, minInt, "4611686018427387904")),
		"float": mostly(oneOf("0", "1", "-1", "0.1", "0.2", "2.5", "-3.75", "1e3", "1.1e-5", "10.50", ".5", "5."),
			oneOf("inf", "-inf", "nan", "1e308", "1e400", "1e5000", "1e-400", "0x10", "0x1.8p1", "1_0", " 1", "1e", "-0", "123456789.123456789")),
		"pattern": oneOf("*", "*1", "?", "[a-c]*", "*[^0]", "m1*", "", "\\a"),
		"timeout": oneOf("0.001"),
	}
}

// hostile holds what a damaged command has in place of an argument.
func hostile() []string {
	return []string{
		"", "0", "1", "-1", "2", "x", "1.5", "nan", "inf", "(", "-", "+", "*", "01", " 1", "2147483648",
		"9223372036854775807", "-9223372036854775808", "9223372036854775808",
	}
}

// noIntegerIn makes a form safe from integers in an inclusive range.
func noIntegerIn(least, most int64) func([]string) bool {
	return func(args []string) bool {
		return !slices.ContainsFunc(args, func(arg string) bool {
			number, err := strconv.ParseInt(arg, 10, 64)
			return err == nil && least <= number && number <= most
		})
	}
}

// briefWait makes a blocking form safe. position is that of its timeout in
// seconds, from the end if negative.
func briefWait(position int) func([]string) bool {
	return func(args []string) bool {
		if len(args) < 2 {
			return true
		}
		seconds, err := strconv.ParseFloat(args[(position+len(args))%len(args)], 64)
		return err != nil || seconds <= -1 || seconds == 0.001
	}
}

// deleteKey is a form's then for a command whose key is its first argument.
func deleteKey(args []string) []string { return []string{"DEL", args[min(1, len(args)-1)]} }
