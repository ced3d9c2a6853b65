// Package cluster reads what the nodes of a Redis Cluster say about it: their list
// of nodes, and their refusals to run a command. It does no I/O.
package cluster

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// SlotCount is the number of a cluster's slots.
const SlotCount = 16384

// Node is one line of CLUSTER NODES. That command, unlike CLUSTER SLOTS, lists a
// primary that is importing its first slot, and unlike CLUSTER SHARDS, every Redis has it.
type Node struct {
	ID string
	// Address is host:port, with the node's hostname if it announces one.
	Address string
	// Myself marks the node that answered. Importing is known only of that one.
	Myself, Importing bool
	// Failing means that the node that answered cannot reach this one.
	Failing bool

	ipAddress string
	primary   bool
	primaryID string // a replica's
	epoch     uint64
	slots     []slotRange
}

type slotRange struct{ first, last int }

// The fields of a line.
const (
	fieldID = iota
	fieldAddress
	fieldFlags
	fieldPrimary
	_ // ping sent
	_ // pong received
	fieldEpoch
	_ // link state
	fieldSlots
)

// ParseNodes reads the reply to CLUSTER NODES. A node that has met no other does
// not know its own host, so askedHost stands in for it.
func ParseNodes(text, askedHost string) (nodes []Node, err error) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		node, ok := parseNode(fields, askedHost)
		if !ok {
			return nil, fmt.Errorf("CLUSTER NODES has a line that is not a node's: %.100q", line)
		}
		if flags := strings.Split(fields[fieldFlags], ","); !slices.Contains(flags, "handshake") {
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

func parseNode(fields []string, askedHost string) (node Node, ok bool) {
	if len(fields) < fieldSlots {
		return node, false
	}
	node.ID, node.primaryID = fields[fieldID], fields[fieldPrimary]
	for flag := range strings.SplitSeq(fields[fieldFlags], ",") {
		node.Myself = node.Myself || flag == "myself"
		node.primary = node.primary || flag == "master"
		node.Failing = node.Failing || flag == "fail" || flag == "fail?" || flag == "noaddr"
	}

	// The field is ip:port@busport, then optionally a hostname and settings.
	parts := strings.Split(fields[fieldAddress], ",")
	endpoint, _, _ := strings.Cut(parts[0], "@")
	host, port, ok := splitEndpoint(endpoint)
	if host == "" && node.Myself {
		host = askedHost
	} else if host == "" {
		host = unknownHost
	}
	node.ipAddress = net.JoinHostPort(host, port)
	if node.Address = node.ipAddress; len(parts) > 1 && parts[1] != "" {
		node.Address = net.JoinHostPort(parts[1], port)
	}

	var err error
	if node.epoch, err = strconv.ParseUint(fields[fieldEpoch], 10, 64); err != nil {
		return node, false
	}
	for _, field := range fields[fieldSlots:] {
		if strings.HasPrefix(field, "[") {
			node.Importing = node.Importing || strings.Contains(field, "-<-")
			continue
		}
		slots, valid := parseSlots(field)
		node.slots, ok = append(node.slots, slots), ok && valid
	}
	return node, ok
}

// unknownHost never resolves (RFC 6761), whereas an empty host would mean this machine.
const unknownHost = "unknown.invalid"

// splitEndpoint takes apart a host and port, which Redis joins without brackets even for IPv6.
func splitEndpoint(endpoint string) (host, port string, ok bool) {
	colon := strings.LastIndexByte(endpoint, ':')
	host, port = endpoint[:max(colon, 0)], endpoint[colon+1:]
	_, err := strconv.ParseUint(port, 10, 16)
	return host, port, colon >= 0 && err == nil
}

func parseSlots(field string) (slots slotRange, ok bool) {
	first, last, isRange := strings.Cut(field, "-")
	if !isRange {
		last = first
	}
	var firstOK, lastOK bool
	slots.first, firstOK = parseSlot(first)
	slots.last, lastOK = parseSlot(last)
	return slots, firstOK && lastOK && slots.first <= slots.last
}

func parseSlot(text string) (slot int, ok bool) {
	number, err := strconv.ParseUint(text, 10, 16)
	return int(number), err == nil && number < SlotCount
}
