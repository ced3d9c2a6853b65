package safety

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/override"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// replicaTimeout is how long replicas get to catch up, in rounds of waitMillis.
	replicaTimeout = 30 * time.Second
	waitMillis     = "1000"
	// syncTimeoutMillis is how long a log gets for a sync that is due each second.
	syncTimeoutMillis = "30000"
	// longestUnsynced is how far Redis lets a log that is synced each second fall behind.
	longestUnsynced = 2 * time.Second
	pollInterval    = 10 * time.Millisecond
)

// Secure returns once all that the server held at the call is on its disk, if it keeps
// files, and on every replica that is linked, of which there must be minReplicas.
// The end of ctx closes the connection, which nobody else may do meanwhile.
func Secure(ctx context.Context, client *resp.Client, minReplicas int) (p Profile, err error) {
	server := resp.Session{Client: client, Timeout: replyTimeout}
	var forcing sync.Mutex // A setting that has been changed must be put back first.
	stop := context.AfterFunc(ctx, func() {
		forcing.Lock()
		defer forcing.Unlock()
		server.Close()
	})
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
	}()
	for began := time.Now(); ; {
		// Each round counts anew, so that a replica which has just died is not waited for.
		if p, err = Inspect(client); err != nil {
			return p, err
		}
		p.Replicas = max(p.Replicas, minReplicas)
		if err = awaitReplicas(server, p.Replicas); !errors.Is(err, errBehind) || time.Since(began) > replicaTimeout {
			break
		}
	}
	switch {
	case err != nil || p.Persistence == None || p.Persistence == LogSyncedAlways:
		return p, err
	case p.Persistence == Snapshots:
		return p, save(server)
	}
	return p, p.syncLog(server, &forcing)
}

// Flush is [Secure] for the little that has been written since that returned p. It
// leaves out what cannot be hurried: a snapshot, and the log of a server that denies CONFIG.
// The connection must stay open until it returns, since a setting is changed meanwhile.
func Flush(client *resp.Client, p Profile) error {
	server := resp.Session{Client: client, Timeout: replyTimeout}
	if p.syncPolicy != "" && (p.Persistence == UnsyncedLog || p.Persistence == LogSyncedEachSecond) {
		if err := p.forceSync(server); err != nil && !resp.IsDenial(err) {
			return err
		}
	}
	return awaitReplicas(server, p.Replicas)
}

var errBehind = errors.New("its replicas do not keep up")

func awaitReplicas(server resp.Session, count int) error {
	if count == 0 {
		return nil
	}
	if _, err := server.Do("PUBLISH", fence.QuietChannel, ""); err != nil {
		return err
	}
	confirmed, err := server.Do("WAIT", strconv.Itoa(count), waitMillis)
	if err == nil && confirmed.Int < int64(count) {
		return fmt.Errorf("%w: %d of %d have its writes", errBehind, confirmed.Int, count)
	}
	return err
}

// save takes a snapshot. One that is under way is of an earlier moment, and will not do.
func save(server resp.Session) error {
	for {
		_, err := server.Do("BGSAVE")
		if err == nil {
			break
		}
		if !resp.RefusalSays(err, "ERR Background save already") && !resp.RefusalSays(err, "ERR Another child") {
			return err
		}
		time.Sleep(pollInterval)
	}
	info, err := awaitZero(server, "rdb_bgsave_in_progress")
	if err == nil && info["rdb_last_bgsave_status"] != "ok" {
		return errUnwritable
	}
	return err
}

// awaitZero returns INFO's section on persistence once a field of it is 0, or missing.
func awaitZero(server resp.Session, field string) (map[string]string, error) {
	for ; ; time.Sleep(pollInterval) {
		if info, err := server.Info("persistence"); err != nil || cmp.Or(info[field], "0") == "0" {
			return info, err
		}
	}
}

// syncLog would rather wait than force. A forced sync stops the server's clients for
// as long as it takes, and after a copy there may be much to write.
func (p Profile) syncLog(server resp.Session, forcing sync.Locker) error {
	if p.Persistence == LogSyncedEachSecond && (!p.nearlySynced || p.syncPolicy == "") {
		if err := touch(server); err != nil {
			return err
		}
		if err := awaitSync(server); !resp.IsDenial(err) { // Redis 7.0 has no WAITAOF.
			return err
		}
	}
	if p.syncPolicy != "" {
		forcing.Lock()
		err := p.forceSync(server)
		if forcing.Unlock(); !resp.IsDenial(err) || p.Persistence == UnsyncedLog {
			return err
		}
	}
	time.Sleep(longestUnsynced)
	_, err := awaitZero(server, "aof_pending_bio_fsync")
	return err
}

func awaitSync(server resp.Session) error {
	synced, err := server.Do("WAITAOF", "1", "0", syncTimeoutMillis)
	if err == nil && (len(synced.Elements) == 0 || synced.Elements[0].Int != 1) {
		return errors.New("it does not sync its append-only file; its disk may have stalled")
	}
	return err
}

// forceSync makes one write under appendfsync always, whose reply follows the sync.
// No command asks for a sync, and WAITAOF only waits for the next. The steps cannot be
// pipelined: Redis syncs after it has run all that it has read, by the policy it has then.
func (p Profile) forceSync(server resp.Session) error {
	policy := override.Setting{Name: "appendfsync", Original: p.syncPolicy, Temporary: "always"}
	if err := policy.Apply(server); err != nil {
		return err
	}
	err := touch(server)
	_, restoreErr := policy.Undo(server)
	return errors.Join(err, restoreErr)
}

// touch gives the connection a write that reaches the log, as PUBLISH does not. Its key is deleted
// in the same write, so that DBSIZE does not count it. It is named as a hot key's copy, which no client is shown.
func touch(server resp.Session) error {
	key := hotkey.CopyName("", "sync", 0, 0)
	setAndDelete := func(set ...string) error {
		replies, err := server.Pipeline(set, []string{"DEL", key})
		if err = cmp.Or(err, replies[0].Err(), replies[1].Err()); err != nil {
			return fmt.Errorf("%s and DEL: %w", set[0], err)
		}
		return nil
	}
	err := setAndDelete("SET", key, "", "PX", "60000")
	if resp.IsOutOfMemory(err) {
		err = setAndDelete("EVAL", "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '', 'PX', 60000)", "1", key)
	}
	return err
}
