package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/acl"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/mirror"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
)

// MirrorReport says what has become of the commands that this proxy was to mirror.
type MirrorReport = mirror.Report

// Mirror describes a pool's mirror.
func (s *Server) Mirror(pool string) (MirrorReport, error) {
	shared, err := s.frontend(pool)
	if err != nil {
		return MirrorReport{}, err
	}
	latest := shared.latest.Load()
	return latest.nextFeed.Report(latest.config.Mirror), nil
}

// feedFor keeps the feed, and so its order and counts, while the other pool is the same.
func feedFor(config conf.Pool, previous *policy) (*mirror.Feed, error) {
	switch target := config.Mirror.Pool; {
	case target == "":
		return nil, nil
	case target == config.Name:
		return nil, errors.New("a pool cannot be its own mirror")
	case previous != nil && previous.config.Mirror.Pool == target:
		return previous.nextFeed, nil
	default:
		return mirror.NewFeed(target), nil
	}
}

// applyMirror brings the loop under a new policy, or its first.
func (f *frontend) applyMirror() {
	feed := f.nextFeed
	if f.feed == feed {
		return
	}
	if f.feed != nil {
		f.feed.Stop()
	}
	if f.feed = feed; feed != nil && f == f.sides[0] {
		f.worker.loop.Post(func() { feed.Start(feedHost{f.worker}, f.Shared) }) // The server may not be serving yet.
	}
}

// copyForMirror leaves a queued command for its EXEC.
func (r *request) copyForMirror(cmd *call.Call) {
	c := r.client
	if c.id == feedClientID || c.isGuest() || c.transaction != nil && cmd.Spec != call.Exec || !cmd.Spec.Accepts(len(cmd.Args)) {
		return
	}
	if copied := c.front.copier.Copy(c.front.feed, c, cmd); copied != nil {
		r.follow().copied = copied
	}
}

// feedClientID marks a feed's client. Others are numbered from 1.
const feedClientID = 0

// feedClient is a mirror's end of its feed. It needs no password, and is not among the
// pool's clients: nothing counts, lists, closes or hands it over, and a stop does not wait for it.
type feedClient struct {
	*client
	// served is what its earlier commands were routed by, for each of the loop's pools.
	served []*pool.Topology
	// check is used off the loop while checking is set, until ended.
	check    *mirror.Separation
	checking bool
	ended    context.Context
}

// feedHost is a worker as a feed sees it.
type feedHost struct{ *worker }

func (h feedHost) Pool(name string) (*pool.Shared, error) {
	shared, err := h.server.frontend(name)
	if err != nil {
		return nil, err
	}
	return shared.Shared, nil
}

func (h feedHost) Scripts(of *pool.Shared) *scripts.Cache {
	return &h.server.allFrontends()[of.Index].scripts
}

// Connect returns a connection to a new [feedClient] of a pool.
func (h feedHost) Connect(ctx context.Context, to *pool.Shared, check *mirror.Separation) (net.Conn, error) {
	user, err := acl.NewUser(conf.MirrorUser, "allcommands", "allkeys")
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	socket, err := eventloop.Detach(theirs)
	if err == nil && !h.loop.Do(func() {
		f := &feedClient{client: newClient(h.frontends[to.Index], feedClientID), check: check, ended: ctx}
		f.user = user
		f.noteTopologies()
		f.conn, err = h.loop.Adopt(socket, f)
	}) {
		socket.Close()
		err = link.ErrStopping
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

func (f *feedClient) noteTopologies() (changed bool) {
	for index, p := range f.worker.loop.Pools {
		if index == len(f.served) {
			f.served = append(f.served, p.Topology)
		} else if f.served[index] != p.Topology {
			f.served[index], changed = p.Topology, true
		}
	}
	return changed
}

// OnInput lets no command meet other shards than those that the feed has checked it
// against. Writes gather here during a hold, which is when a pool gains a shard.
func (f *feedClient) OnInput(input []byte) (consumed int) {
	if !f.checking && f.noteTopologies() {
		f.barred = f.head != nil // as frontend.use does for the clients that it knows
		f.checking = true
		f.pool.Process.Background.Go(f.recheck)
	}
	if f.checking {
		f.wait(waitRelease)
		return 0
	}
	return f.client.OnInput(input)
}

func (f *feedClient) recheck() {
	safe := f.check.Confirm(f.ended)
	f.pool.Loop.Post(func() {
		if f.checking = false; safe {
			f.Resume()
		} else {
			f.conn.Close()
		}
	})
}

// OnEOF drops what is left: the feed has counted it as failed.
func (f *feedClient) OnEOF() { f.conn.Close() }

// OnClose leaves the pool's counts alone.
func (f *feedClient) OnClose(error) { f.abandon() }

func socketPair() (a, b net.Conn, err error) {
	syscall.ForkLock.RLock() // No child may inherit the descriptors.
	defer syscall.ForkLock.RUnlock()
	descriptors, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	first, second := os.NewFile(uintptr(descriptors[0]), "mirror"), os.NewFile(uintptr(descriptors[1]), "mirror")
	defer first.Close()
	defer second.Close()
	if a, err = net.FileConn(first); err != nil {
		return nil, nil, err
	}
	if b, err = net.FileConn(second); err != nil {
		a.Close()
		return nil, nil, err
	}
	return a, b, nil
}
