package cluster

import (
	"bytes"
	"net"
	"strings"
)

// Advice is what a node that refuses a command says to do with it.
type Advice uint8

const (
	// Moved means that the slot is another node's.
	Moved Advice = iota + 1
	// Ask means that the slot is migrating and the keys are not here. The other
	// node takes the command after ASKING.
	Ask
	// Later means that only some of the keys have migrated, or that the cluster is down.
	Later
)

// Refusal is a reply by which a node says that it has not run a command.
type Refusal struct {
	Advice Advice
	// Address is host:port, for Moved and Ask.
	Address string
}

// ParseRefusal reports whether an encoded reply is a refusal. A script can return
// the same bytes after it has run.
func ParseRefusal(reply []byte) (refusal Refusal, ok bool) {
	switch {
	case len(reply) == 0 || reply[0] != '-':
		return refusal, false
	case bytes.HasPrefix(reply, []byte("-TRYAGAIN Multiple keys request ")),
		bytes.HasPrefix(reply, []byte("-CLUSTERDOWN The cluster is down")),
		bytes.HasPrefix(reply, []byte("-CLUSTERDOWN Hash slot not served")):
		return Refusal{Advice: Later}, true
	case bytes.HasPrefix(reply, []byte("-MOVED ")):
		refusal.Advice = Moved
	case bytes.HasPrefix(reply, []byte("-ASK ")):
		refusal.Advice = Ask
	default:
		return refusal, false
	}
	fields := strings.Fields(string(reply))
	if len(fields) != 3 {
		return Refusal{}, false
	}
	_, isSlot := parseSlot(fields[1])
	host, port, isEndpoint := splitEndpoint(fields[2])
	if !isSlot || !isEndpoint {
		return Refusal{}, false
	}
	refusal.Address = net.JoinHostPort(host, port)
	return refusal, true
}

// From completes the refusal of the node at an address. A node that knows no endpoint for
// the other leaves out the host or gives "?", and its own is then the one to try.
func (r Refusal) From(address string) Refusal {
	if host, port, err := net.SplitHostPort(r.Address); err == nil && (host == "" || host == "?") {
		host, _, _ = net.SplitHostPort(address)
		r.Address = net.JoinHostPort(host, port)
	}
	return r
}
