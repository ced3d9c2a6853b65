package slowlog

import (
	"fmt"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Words decodes the start of a canonical request, and says what is missing.
func Words(spec *command.Spec, excerpt []byte) (words []string) {
	count, rest := resp.Header(excerpt)
	for len(words) < count && slices.Contains(rest, '\n') {
		length, text := resp.Header(rest)
		if length > len(text) {
			words = append(words, fmt.Sprintf("%s... (%d more bytes)", text, length-len(text)))
			break
		}
		words, rest = append(words, string(text[:length])), text[min(length+len("\r\n"), len(text)):]
	}
	Redact(spec, words)
	if len(words) < count {
		words = append(words, fmt.Sprintf("... (%d more arguments)", count-len(words)))
	}
	return words
}

// Redact hides the arguments of a command that may carry a password.
func Redact(spec *command.Spec, words []string) {
	shown := len(words)
	switch {
	case spec.Name == "auth", spec == command.ByID(command.Other): // An unknown command may be a misspelt AUTH.
		shown = 1
	case spec.Name == "hello", spec.Name == "config|set", spec.Name == "acl|dryrun", spec.Route == command.RouteRefused:
		shown = 2
	}
	for i := shown; i < len(words); i++ {
		words[i] = "(redacted)"
	}
}
