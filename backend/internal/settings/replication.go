package settings

import (
	"errors"
	"math"
	"net"
	"strconv"
	"strings"
)

// Replication is the settings for primaries and replicas.
type Replication struct {
	Primary        Address
	User, Password string
	IsReadOnly     bool
	ServesStale    bool
	Priority       int64
	AnnouncedPort  int64

	BacklogBytes    int64
	TimeoutSeconds  int64
	PingSeconds     int64
	MinReplicas     int64
	MaxLagSeconds   int64
	ShutdownSeconds int64
}

func (r *Replication) table() []Setting {
	return []Setting{
		{"replicaof", "slaveof", "", AtStart, &r.Primary, "host and port of the primary to follow, with a space between"},
		{"masterauth", "", "", Anytime, text{&r.Password}, "password to give to the primary"},
		{"masteruser", "", "", Anytime, text{&r.User}, "user to name to the primary"},
		{"replica-read-only", "slave-read-only", "yes", Anytime, boolean{&r.IsReadOnly}, "refuse clients' writes on a replica"},
		{"replica-serve-stale-data", "slave-serve-stale-data", "yes", Anytime, boolean{&r.ServesStale}, "answer reads while the link to the primary is down"},
		{"replica-priority", "slave-priority", "100", Anytime, integer{&r.Priority, 0, maxInt32}, "rank for promotion: lowest first, and 0 for never"},
		{"replica-announce-port", "slave-announce-port", "0", Anytime, integer{&r.AnnouncedPort, 0, math.MaxUint16}, "port to give the primary as this replica's, or 0 for the true one"},
		{"repl-backlog-size", "", "1mb", Anytime, size{&r.BacklogBytes, 1, maxInt64}, "recent writes that are kept for a replica that returns"},
		{"repl-timeout", "", "60", Anytime, integer{&r.TimeoutSeconds, 1, maxInt32}, "seconds of silence that end a replication link"},
		{"repl-ping-replica-period", "repl-ping-slave-period", "10", Anytime, integer{&r.PingSeconds, 1, maxInt32}, "seconds between a primary's pings"},
		{"min-replicas-to-write", "min-slaves-to-write", "0", Anytime, integer{&r.MinReplicas, 0, maxInt32}, "replicas without which writes are refused"},
		{"min-replicas-max-lag", "min-slaves-max-lag", "10", Anytime, integer{&r.MaxLagSeconds, 0, maxInt32}, "seconds of silence after which a replica does not count for that"},
		{"shutdown-timeout", "", "10", Anytime, integer{&r.ShutdownSeconds, 0, maxInt32}, "seconds that a shutdown waits for replicas to be sent the rest"},
	}
}

// Address is a primary's. The zero value is none.
type Address struct {
	Host string
	Port int
}

// HostPort spells the address for dialling.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

func (a *Address) String() string {
	if *a == (Address{}) {
		return ""
	}
	return a.Host + " " + strconv.Itoa(a.Port)
}

// Set implements [Value].
func (a *Address) Set(text string) error {
	if text == "" || strings.EqualFold(text, "no one") {
		*a = Address{}
		return nil
	}
	if words := strings.Fields(text); len(words) == 2 {
		if port, err := strconv.ParseUint(words[1], 10, 16); err == nil {
			*a = Address{words[0], int(port)}
			return nil
		}
	}
	return errors.New("argument must be a host and a port, with a space between")
}
