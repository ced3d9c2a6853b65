package control

import (
	"fmt"
	"strconv"
	"strings"

	"keyway/internal/command"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

// silentClientSeconds is how long a client may be connected without a command before
// it is taken for another proxy's spare link, rather than for one about to say what it is.
const silentClientSeconds = 2

// connection is a line of a shard's CLIENT LIST.
type connection struct {
	id, address, name, flags, lastCommand string
	ageSeconds                            int
}

func listConnections(client *resp.Client) (connections []connection, err error) {
	list, err := client.Do("CLIENT", "LIST")
	if err != nil {
		return nil, fmt.Errorf("CLIENT LIST: %w", err)
	}
	for line := range strings.Lines(list.String()) {
		var c connection
		for field := range strings.FieldsSeq(line) {
			switch name, value, _ := strings.Cut(field, "="); name {
			case "id":
				c.id = value
			case "addr":
				c.address = value
			case "name":
				c.name = value
			case "flags":
				c.flags = value
			case "cmd":
				c.lastCommand = value
			case "age":
				c.ageSeconds, _ = strconv.Atoi(value)
			}
		}
		connections = append(connections, c)
	}
	return connections, nil
}

func kill(client *resp.Client, connections []connection, doomed func(connection) bool) (killed uint64, err error) {
	for _, c := range connections {
		if !doomed(c) {
			continue
		}
		reply, err := client.Do("CLIENT", "KILL", "ID", c.id)
		if err != nil {
			return killed, fmt.Errorf("CLIENT KILL: %w", err)
		}
		killed += uint64(reply.Int)
	}
	return killed, nil
}

// mayWrite tells applications from replicas and monitoring, by their last command.
// One that has just read a key may well write one next.
func (c connection) mayWrite() bool {
	if strings.HasPrefix(c.name, taskNamePrefix) || c.name == fence.ReaderName || strings.ContainsAny(c.flags, "SMOP") {
		return false
	}
	if c.lastCommand == "NULL" {
		return c.ageSeconds >= silentClientSeconds
	}
	container, _, _ := strings.Cut(c.lastCommand, "|")
	spec := command.Lookup([]byte(container))
	return spec == nil || spec.HasKeys() || spec.Flags.Has(command.Write) || spec.Route == command.RouteTransaction
}

// refuseStrangers looks for clients that would not follow the keys to another shard.
func (p *Plane) refuseStrangers(connections []connection, allowWriters bool) error {
	for _, c := range connections {
		switch proxy, isProxy := fence.ProxyOf(c.name); {
		case isProxy && !strings.HasPrefix(proxy, p.fleet):
			return fmt.Errorf("another keyway is connected from %s and does not share this one's state, so it would not follow the keys; "+
				"stop it, or give both the same etcd", c.address)
		case !isProxy && !allowWriters && c.mayWrite():
			return fmt.Errorf("the client at %s, whose last command was %q, does not go through Keyway and would not follow the keys; "+
				"disconnect it, or accept the loss of its writes with --allow-foreign-writers", c.address, c.lastCommand)
		}
	}
	return nil
}

// ofEarlierTerm matches the connections that are named by a prefix and a lower term.
func ofEarlierTerm(prefix string, present uint64) func(connection) bool {
	return func(c connection) bool {
		digits, ours := strings.CutPrefix(c.name, prefix)
		term, _ := strconv.ParseUint(digits, 10, 64)
		return ours && 0 < term && term < present
	}
}
