package backend

import (
	"slices"

	"keyway/backend/internal/settings"
	"keyway/internal/redis/command"
)

// redacted returns a request without its passwords, for MONITOR and the slow log.
func redacted(commandName string, args [][]byte) [][]byte {
	var isSecret func(index int) bool
	switch commandName {
	case "auth":
		isSecret = func(int) bool { return true }
	case "hello":
		isSecret = func(i int) bool { return command.Is(args[i-1], "auth") || i > 1 && command.Is(args[i-2], "auth") }
	case "config|set":
		// Only what is known to be harmless is shown, since a password may follow a
		// misspelt name, or lack its quotes.
		table := new(settings.Settings).Table()
		isSecret = func(i int) bool {
			row := slices.IndexFunc(table, func(row settings.Setting) bool { return row.IsCalled(string(args[i-i%2])) })
			return i > 1 && (row < 0 || i%2 == 1 && table[row].IsSecret())
		}
	case "migrate":
		isSecret = func(i int) bool {
			return command.Is(args[i-1], "auth") || command.Is(args[i-1], "auth2") || i > 1 && command.Is(args[i-2], "auth2")
		}
	default:
		return args
	}
	shown := slices.Clone(args)
	for index := 1; index < len(args); index++ {
		if isSecret(index) {
			shown[index] = []byte("(redacted)")
		}
	}
	return shown
}
