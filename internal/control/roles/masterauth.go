package roles

import (
	"cmp"
	"context"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

// offerLogin gives a replica the pool's login as its masteruser and masterauth, if it has
// none or the primary turns its own away. Who set that one does not matter, so nothing
// need be remembered across restarts, and an operator's login stays as long as it works.
//
// If the replica refuses, its link stays down, which status shows.
func (d *Driver) offerLogin(ctx context.Context, replica *resp.Client, primary string) (changed bool) {
	ours := login.ToShards(d.pool.Settings())
	settings, _ := replica.Do("CONFIG", "GET", "masteruser", "masterauth")
	user, _ := settings.Field("masteruser")
	password, known := settings.Field("masterauth")
	theirs := login.Credentials{User: user.String(), Password: password.String(), TLS: ours.TLS}
	switch {
	case !known || theirs == ours:
		return false
	case theirs.Password == "" && ours.Password == "":
		return false
	case theirs.Password != "" && !d.supersedes(ctx, ours, theirs, primary):
		return false
	}
	_, err := replica.Do("CONFIG", "SET", "masteruser", ours.User, "masterauth", ours.Password)
	return err == nil
}

// supersedes reports whether a primary takes our login, and certainly would not let a replica in with theirs.
func (d *Driver) supersedes(ctx context.Context, ours, theirs login.Credentials, primary string) bool {
	// The command that waits for this has down_after in all.
	ctx, cancel := context.WithTimeout(ctx, d.pool.Settings().Failover.DownAfter/2)
	defer cancel()
	address := conf.Address{Network: conf.TCP, Addr: primary}
	client, err := ours.Dial(ctx, address)
	if err != nil {
		return false
	}
	defer client.Close()
	if _, err := client.Do("PING"); err != nil {
		return false
	}
	// A server without users, or one that denies this question, answers with an error.
	if verdict, err := client.Do("ACL", "DRYRUN", cmp.Or(theirs.User, "default"), "PSYNC", "?", "-1"); err == nil && verdict.String() != "OK" {
		return true
	}
	err = theirs.Authenticate(client)
	return resp.ErrorCode(err) == "WRONGPASS" || resp.RefusalSays(err, "without any password configured")
}

// renewLogins is for the replicas that follow the primary, but have no link to it. It
// changes no role, and so needs no term.
func (m *monitor) renewLogins(ctx context.Context, unlinked []string) {
	_ = conns.EachShard(unlinked, func(address string) error {
		return m.replicas.askAfter(ctx, address, m.replicas.timeout, func(replica *resp.Client) error {
			if m.offerLogin(ctx, replica, m.primary.Address) {
				m.logger.Info("a replica has been given the pool's login for its primary", "replica", address)
				_, _ = replica.Do("CONFIG", "REWRITE") // It may have no config file.
			}
			return nil
		}).Problem
	})
}
