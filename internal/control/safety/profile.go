// Package safety makes what a server holds as safe as its settings allow: its
// replicas get it, and its disk. Left alone, a server may take an hour over that.
//
//	                      Secure, which may take long     Flush, which is short
//	replicas              WAIT                            WAIT
//	an append-only file   its own next sync, by WAITAOF   a sync forced by CONFIG SET
//	only save rules       BGSAVE                          nothing
//
// WAIT and WAITAOF cover only the writes of their own connection, and all before
// those. So each follows a write that changes nothing.
package safety

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// replyTimeout allows for a server that forks, or waits for its disk.
	replyTimeout = time.Minute
	// maxLagSeconds is how long a replica may be silent and count. It reports every second.
	maxLagSeconds = 3
	// maxForcedBytes are synced about as quickly as one.
	maxForcedBytes = 256 << 10
)

// Persistence is what a server writes to its disk, from the least safe to the safest.
type Persistence uint8

// The kinds of persistence.
const (
	None Persistence = iota
	Snapshots
	UnsyncedLog
	LogSyncedEachSecond
	LogSyncedAlways
)

func (p Persistence) String() string {
	return [...]string{"no persistence", "only save rules", "appendfsync no", "appendfsync everysec", "appendfsync always"}[p]
}

// Profile is how a primary keeps its data.
type Profile struct {
	// RunID tells one process of the server from the next.
	RunID       string
	Persistence Persistence
	// Replicas counts those that confirm writes.
	Replicas int
	// Fault is set while the server cannot write the files that it keeps.
	Fault error

	// syncPolicy is the value of appendfsync, or empty if the server denies CONFIG.
	syncPolicy string
	// nearlySynced says that a forced sync would be short. Only Keyway's store tells.
	nearlySynced bool
}

// Inspect changes nothing. A server that denies CONFIG is taken to have Redis's
// defaults for what INFO does not show: save rules, and a sync each second.
func Inspect(client *resp.Client) (Profile, error) {
	server := resp.Session{Client: client, Timeout: replyTimeout}
	info, err := server.Info("server", "persistence", "replication")
	if err != nil {
		return Profile{}, err
	}
	settings, err := server.Do("CONFIG", "GET", "save", "appendfsync")
	if err != nil && !resp.IsDenial(err) {
		return Profile{}, err
	}
	policy, _ := settings.Field("appendfsync")
	p := Profile{RunID: info["run_id"], Replicas: countReplicas(info), syncPolicy: policy.String()}
	unsynced, err := strconv.Atoi(info["aof_unsynced_bytes"])
	p.nearlySynced = err == nil && unsynced <= maxForcedBytes && info["aof_rewrite_in_progress"] == "0"
	logs := info["aof_enabled"] == "1"
	switch rules, shown := settings.Field("save"); {
	case logs && p.syncPolicy == "always":
		p.Persistence = LogSyncedAlways
	case logs && p.syncPolicy == "no":
		p.Persistence = UnsyncedLog
	case logs:
		p.Persistence = LogSyncedEachSecond
	case shown && rules.String() != "", !shown && allowsSaving(server):
		p.Persistence = Snapshots
	}
	if logs && info["aof_last_write_status"] == "err" || p.Persistence == Snapshots && info["rdb_last_bgsave_status"] == "err" {
		p.Fault = errUnwritable
	}
	return p, nil
}

var errUnwritable = errors.New("it cannot write to its disk, which may be full; its log says why")

// allowsSaving asks with an argument that BGSAVE does not take.
func allowsSaving(server resp.Session) bool {
	_, err := server.Do("BGSAVE", "probe")
	return !resp.IsDenial(err)
}

// countReplicas leaves out Keyway's own copies, which stay at offset 0.
func countReplicas(info map[string]string) (count int) {
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		fields := map[string]string{}
		for pair := range strings.SplitSeq(info["slave"+strconv.Itoa(i)], ",") {
			name, value, _ := strings.Cut(pair, "=")
			fields[name] = value
		}
		if lag, _ := strconv.Atoi(fields["lag"]); fields["state"] == "online" && fields["offset"] != "0" && lag <= maxLagSeconds {
			count++
		}
	}
	return count
}

// Commands are samples of those that [Secure] cannot do without on the server.
func (p Profile) Commands() (samples [][]string) {
	if p.Replicas > 0 {
		samples = append(samples, []string{"PUBLISH", fence.QuietChannel, ""}, []string{"WAIT", "0", "0"})
	}
	switch p.Persistence {
	case Snapshots:
		samples = append(samples, []string{"BGSAVE"})
	case UnsyncedLog:
		samples = append(samples, []string{"CONFIG", "SET", "appendfsync", p.syncPolicy})
	}
	return samples
}

// Shortfalls says in what ways a server keeps data less safely than another, each
// as a pair of phrases that follow "has".
func (p Profile) Shortfalls(other Profile) (pairs [][2]string) {
	if p.Replicas == 0 && other.Replicas > 0 {
		pairs = append(pairs, [2]string{"no replica", "one"})
	}
	if p.Persistence < other.Persistence {
		pairs = append(pairs, [2]string{p.Persistence.String(), other.Persistence.String()})
	}
	return pairs
}
