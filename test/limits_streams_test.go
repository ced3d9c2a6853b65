//go:build linux

package test

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

// stream is bytes that are made as they are sent.
type stream = iter.Seq[string]

func once(text string) stream { return slices.Values([]string{text}) }

func repeat(count int, text string) stream {
	return func(yield func(string) bool) {
		perBlock := min(count, 1+256*kb/len(text))
		block := strings.Repeat(text, perBlock)
		for left := count; left > 0; left -= perBlock {
			if !yield(block[:min(left, perBlock)*len(text)]) {
				return
			}
		}
	}
}

func generate(count int, text func(int) string) stream {
	return func(yield func(string) bool) {
		var block strings.Builder
		for i := range count {
			if block.WriteString(text(i)); block.Len() >= 256*kb || i == count-1 {
				if !yield(block.String()) {
					return
				}
				block.Reset()
			}
		}
	}
}

func chain(parts ...stream) stream {
	return func(yield func(string) bool) {
		for _, part := range parts {
			for text := range part {
				if !yield(text) {
					return
				}
			}
		}
	}
}

func encoded(words ...string) string { return string(resp.AppendCommand(nil, words...)) }

// opening is the start of a command, which more arguments follow.
func opening(more int, words ...string) stream {
	_, arguments := resp.Header([]byte(encoded(words...)))
	return once(fmt.Sprintf("*%d\r\n%s", len(words)+more, arguments))
}

// withValue is a command whose last argument has a size.
func withValue(size int, words ...string) stream {
	return chain(opening(1, words...), sizedBulk(size))
}

func sizedBulk(size int) stream {
	return chain(once(fmt.Sprintf("$%d\r\n", size)), repeat(size, "v"), once("\r\n"))
}

// withRepeats is a command that ends with one argument many times.
func withRepeats(count int, last string, words ...string) stream {
	return chain(opening(count, words...), repeat(count, bulk(last)))
}

// withNames is a command that ends with many different names.
func withNames(count int, prefix string, words ...string) stream {
	return chain(opening(count, words...), generate(count, func(i int) string { return bulk(prefix + strconv.Itoa(i)) }))
}

func oneCommand(words ...string) stream { return once(encoded(words...)) }
