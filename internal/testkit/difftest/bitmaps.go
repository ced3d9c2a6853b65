package difftest

import (
	"strconv"
	"strings"
)

func bitmapFamily() family {
	const lastBit = 1<<32 - 1
	modestOffset := noIntegerIn(1<<31, 1<<31) // The one that damage could make a huge string with.
	return family{
		name: "bitmap",
		words: words{
			"bit":      mostly(between(0, 1), oneOf("2", "-1")),
			"offset":   mostly(between(0, 300), oneOf("-1", "5000", "#1", strconv.Itoa(lastBit+1))),
			"position": mostly(between(-40, 40), between(-400, 400)),
			"place":    mostly(between(0, 130), oneOf("#0", "#1", "#3", "#-1", "#", "-1", strconv.Itoa(lastBit+1))),
			"width":    mostly(oneOf("i1", "u1", "i5", "u5", "i8", "u8", "u31", "i63", "u63", "i64"), oneOf("u64", "i65", "i0", "I8", "U8", "i", "8", "u08")),
			"amount":   mostly(between(-300, 300), oneOf("9223372036854775807", "-9223372036854775808", "-9223372036854775700", "4611686018427387904")),
			"bits":     oneOf("", "\x00", "\xff\xff\xff", strings.Repeat("\xff", 20)+"\xf0", strings.Repeat("\x00", 20)+"\x01", "12345"),
		},
		audit: []form{{template: "GET $it"}},
		forms: []form{
			{template: "(SET $bitmap $bits|DEL $bitmap)", weight: 2},
			{template: "SETBIT $bitmap $offset $bit", safe: modestOffset, weight: 3},
			{template: "GETBIT $bitmap ($offset|" + strconv.Itoa(lastBit) + ")"},
			{template: "BITCOUNT $bitmap [($position $position|$index $index) [BYTE|BIT]]", weight: 3},
			{template: "BITPOS $bitmap $bit [($position|$index) [($position|$index) [BYTE|BIT]]]", weight: 4},
			{template: "BITOP ((AND|OR|XOR|NOT) $bitmap {$bitmap}|NOT $bitmap $bitmap)", weight: 2},
			{template: "BITFIELD $bitmap {[OVERFLOW (WRAP|SAT|FAIL)] (GET $width $place|(SET|INCRBY) $width $place $amount)}", safe: modestOffset, weight: 6},
			{template: "BITFIELD_RO $bitmap [{GET $width $place}] [OVERFLOW SAT|SET u8 0 1]"},
		},
	}
}
