package resp_test

import (
	"testing"

	"keyway/internal/redis/resp"
)

func BenchmarkParsingASet(b *testing.B) {
	request := resp.AppendCommand(nil, "SET", "key:000000012345", "a value of thirty-two characters")
	var parser resp.RequestParser
	scratch := make([][]byte, 0, 3)
	b.ReportAllocs()
	for b.Loop() {
		if _, size, err := parser.Parse(request, scratch); size != len(request) {
			b.Fatal(size, err)
		}
	}
}

func BenchmarkFramingAnArrayOfEight(b *testing.B) {
	reply := resp.AppendCommand(nil, "one", "two", "three", "four", "five", "six", "seven", "eight")
	var framer resp.ReplyFramer
	b.ReportAllocs()
	for b.Loop() {
		if size, err := framer.Frame(reply); size != len(reply) {
			b.Fatal(size, err)
		}
	}
}
