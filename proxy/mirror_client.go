package proxy

import (
	"context"
	"net"
	"os"
	"syscall"

	"keyway/conf"
	"keyway/internal/acl"
	"keyway/internal/eventloop"
)

// feedClientID marks a feed's client. Others are numbered from 1.
const feedClientID = 0

// feedClient is a mirror's end of its feed. It needs no password, and is not among the
// pool's clients: nothing counts, lists, closes or hands it over, and a stop does not wait for it.
type feedClient struct {
	*client
	// served is what its earlier commands were routed by, for each of the loop's pools.
	served []*topology
	// check is used off the loop while checking is set, until ended.
	check    *separation
	checking bool
	ended    context.Context
}

// connectFeed returns a connection to a new [feedClient] of a pool.
func (w *worker) connectFeed(ctx context.Context, to *poolShared, check *separation) (net.Conn, error) {
	user, err := acl.NewUser(conf.MirrorUser, "allcommands", "allkeys")
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	socket, err := eventloop.Detach(theirs)
	if err == nil && !w.run(func() {
		f := &feedClient{client: &client{pool: w.pools[to.index], window: initialWindow}, check: check, ended: ctx}
		f.id, f.lane, f.user = feedClientID, defaultLane, user
		f.noteTopologies()
		f.conn, err = w.loop.Adopt(socket, f)
	}) {
		socket.Close()
		err = errStopping
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

func (f *feedClient) noteTopologies() (changed bool) {
	for index, p := range f.pool.worker.pools {
		if index == len(f.served) {
			f.served = append(f.served, p.served)
		} else if f.served[index] != p.served {
			f.served[index], changed = p.served, true
		}
	}
	return changed
}

// OnInput lets no command meet other shards than those that the feed has checked it
// against. Writes gather here during a hold, which is when a pool gains a shard.
func (f *feedClient) OnInput(input []byte) (consumed int) {
	if !f.checking && f.noteTopologies() {
		f.barred = f.head != nil // as [pool.followSlots] does for the clients that it knows
		f.checking = true
		f.pool.worker.server.background.Go(f.recheck)
	}
	if f.checking {
		f.wait(waitRelease)
		return 0
	}
	return f.client.OnInput(input)
}

func (f *feedClient) recheck() {
	f.check.await(f.ended)
	safe := f.check.apart || f.check.source.settings().Mirror.Commands == conf.MirrorReads
	f.pool.worker.loop.Post(func() {
		if f.checking = false; safe {
			f.resume()
		} else {
			f.conn.Close()
		}
	})
}

// OnEOF drops what is left: the feed has counted it as failed.
func (f *feedClient) OnEOF() { f.conn.Close() }

// OnClose leaves the pool's counts alone.
func (f *feedClient) OnClose(error) {
	f.quit()
	f.gone = true
	delete(f.stalledOn, f.client)
	if f.turnTimer != nil {
		f.turnTimer.Stop()
	}
}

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
