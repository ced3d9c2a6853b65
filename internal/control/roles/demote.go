package roles

import (
	"fmt"
	"slices"

	"keyway/internal/redis/resp"
)

func closeLinksCommands() [][]string {
	return [][]string{{"CLIENT", "KILL", "TYPE", "normal"}, {"CLIENT", "KILL", "TYPE", "pubsub"}}
}

// demote makes a primary a replica and closes its clients' connections, in one step. So
// no link that has checked its role as a primary can use it as a replica.
//
// A full Redis refuses whatever is queued in MULTI. It then gets the commands in one small
// write, which it runs to the end before it serves another client. Should a relay split
// that write, the links are closed before the change of role as well as after it.
func demote(server *resp.Client, follow []string) error {
	closeLinks := closeLinksCommands()
	// CLIENT KILL comes first, so that a server which denies it says so before it says OOM.
	err := send(server, slices.Concat([][]string{{"MULTI"}}, closeLinks, [][]string{follow, {"EXEC"}})...)
	if !resp.IsOutOfMemory(err) {
		return err
	}
	commands := slices.Concat([][]string{{"DISCARD"}}, closeLinks, [][]string{follow}, closeLinks)
	replies, err := server.Pipeline(commands...)
	for i, reply := range replies {
		if reply.Err() != nil {
			return fmt.Errorf("%s: %w", commands[i][0], reply.Err())
		}
	}
	return err
}
