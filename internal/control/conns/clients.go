package conns

import (
	"fmt"
	"strconv"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// silentClientSeconds is how long a client may be connected without a command before
// it is taken for another proxy's spare link, rather than for one about to say what it is.
const silentClientSeconds = 2

// List asks a server for its clients.
func List(client *resp.Client) ([]resp.ListedClient, error) {
	list, err := client.Do("CLIENT", "LIST")
	if err != nil {
		return nil, fmt.Errorf("CLIENT LIST: %w", err)
	}
	return resp.ParseClientList(list.String()), nil
}

// Kill closes those of a server's connections that match.
func Kill(client *resp.Client, connections []resp.ListedClient, matches func(resp.ListedClient) bool) (killed uint64, err error) {
	for _, c := range connections {
		if !matches(c) {
			continue
		}
		reply, err := client.Do("CLIENT", "KILL", "ID", c.ID)
		if err != nil {
			return killed, fmt.Errorf("CLIENT KILL: %w", err)
		}
		killed += uint64(reply.Int)
	}
	return killed, nil
}

// mayWrite tells applications from replicas and monitoring, by their last command.
// One that has just read a key may well write one next.
func mayWrite(c resp.ListedClient) bool {
	if strings.HasPrefix(c.Name, NamePrefix) || c.Name == fence.ReaderName || strings.ContainsAny(c.Flags, "SMOP") {
		return false
	}
	if c.LastCommand == "NULL" {
		return c.AgeSeconds >= silentClientSeconds
	}
	container, _, _ := strings.Cut(c.LastCommand, "|")
	spec := command.Lookup([]byte(container))
	return spec == nil || spec.HasKeys() || spec.Flags.Has(command.Write) || spec.Route == command.RouteTransaction
}

// RefuseForeign looks for clients that would not follow the keys to another shard. fleet
// starts the IDs of the proxies that would.
func RefuseForeign(connections []resp.ListedClient, fleet string, allowWriters bool) error {
	for _, c := range connections {
		switch proxy, isProxy := fence.ProxyOf(c.Name); {
		case isProxy && !strings.HasPrefix(proxy, fleet):
			return fmt.Errorf("another keyway is connected from %s and does not share this one's state, so it would not follow the keys; "+
				"stop it, or give both the same etcd", c.Address)
		case !isProxy && !allowWriters && mayWrite(c):
			return fmt.Errorf("the client at %s, whose last command was %q, does not go through Keyway and would not follow the keys; "+
				"disconnect it, or accept the loss of its writes with --allow-foreign-writers", c.Address, c.LastCommand)
		}
	}
	return nil
}

// KillEarlierTerms closes the connections that are named by a prefix and a lower term.
func KillEarlierTerms(client *resp.Client, prefix string, present uint64) error {
	connections, err := List(client)
	if err == nil {
		_, err = Kill(client, connections, func(c resp.ListedClient) bool {
			digits, ours := strings.CutPrefix(c.Name, prefix)
			term, _ := strconv.ParseUint(digits, 10, 64)
			return ours && 0 < term && term < present
		})
	}
	return err
}
