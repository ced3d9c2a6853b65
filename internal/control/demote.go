package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/resp"
)

// demote makes a primary a replica and closes its clients' connections, in one step. So
// no link that has checked its role as a primary can use it as a replica.
//
// A full Redis refuses whatever is queued in MULTI. It then gets the commands in one small
// write, which it runs to the end before it serves another client. Should a relay split
// that write, the links are closed before the change of role as well as after it.
func demote(server *resp.Client, follow []string) error {
	closeLinks := [][]string{{"CLIENT", "KILL", "TYPE", "normal"}, {"CLIENT", "KILL", "TYPE", "pubsub"}}
	// CLIENT KILL comes first, so that a server which denies it says so before it says OOM.
	err := give(server, slices.Concat([][]string{{"MULTI"}}, closeLinks, [][]string{follow, {"EXEC"}})...)
	if refusal, _ := errors.AsType[resp.ServerError](err); !strings.HasPrefix(string(refusal), "OOM") {
		return err
	}
	return giveAtOnce(server, slices.Concat([][]string{{"DISCARD"}}, closeLinks, [][]string{follow}, closeLinks))
}

func giveAtOnce(server *resp.Client, orders [][]string) error {
	var batch []byte
	for _, order := range orders {
		batch = resp.AppendCommand(batch, order...)
	}
	if _, err := server.Write(batch); err != nil {
		return err
	}
	for _, order := range orders {
		reply, err := server.Receive()
		if err = errors.Join(err, reply.Err()); err != nil {
			return fmt.Errorf("%s: %w", order[0], err)
		}
	}
	return nil
}
