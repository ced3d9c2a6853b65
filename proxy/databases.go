package proxy

import (
	"fmt"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
)

const errBroadcastShared = resp.ServerError("ERR BCAST would name the keys of another pool on the same servers: track without BCAST, or give this pool servers of its own")

func errOneDatabase(p *pool.Pool) error {
	return fmt.Errorf("ERR pool %s has one database, since other pools may use the rest of its servers'; FLUSHDB empties it", p.Name)
}

// AddNeighbours says that other pools have databases on a pool's servers, so that it keeps to its own
// from now on. It waits for the loops.
func (s *Server) AddNeighbours(pool string, databases []int) {
	if shared, err := s.frontend(pool); err == nil {
		shared.addNeighbours(databases)
	}
}

func (f *frontendShared) addNeighbours(databases []int) {
	if f.AddNeighbours(databases) {
		f.onEveryLoop((*frontend).confine)
	}
}

// confine ends what clients have begun in other databases.
func (f *frontend) confine() {
	for _, c := range f.clients {
		if c.state.Database != 0 || c.tracker != nil && c.tracker.Options.Broadcast {
			c.drop("its pool now shares its servers, and so has one database and no BCAST")
		} else if c.transaction != nil && reachesOtherDatabases(call.Transaction(c.transaction.Commands...)) {
			c.transaction.Doom()
		}
	}
	f.applySecurity() // Routes may lead here.
}

func reachesOtherDatabases(cmd *call.Call) bool {
	for each := range cmd.Commands() {
		if name := each.Spec.Name; each.Spec == call.Select && !each.AtProxy || name == "swapdb" || name == "flushall" || each.LeavesDatabase() {
			return true
		}
	}
	return false
}

// checkRoutedDatabase keeps a route from carrying a client's choice of database into a pool that has one.
func checkRoutedDatabase(c *client, cmd *call.Call) error {
	if !c.front.routesAway {
		return nil
	}
	elsewhere := c.state.Database != 0
	for each := range cmd.Commands() {
		if each.Spec == call.Select && !each.AtProxy {
			elsewhere = elsewhere || string(each.Args[1]) != "0" // A SELECT may fail, so none is trusted to lead back.
		}
		for _, key := range each.Keys() {
			if home := c.pool.Home(key); home != c.pool && home.HasOneDatabase() && (elsewhere || each.LeavesDatabase()) {
				return fmt.Errorf("%w: the key is routed to pool %s, which has one database", command.ErrNoSuchDatabase, home.Name)
			}
		}
	}
	return nil
}
