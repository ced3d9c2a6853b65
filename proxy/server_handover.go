package proxy

import (
	"context"
	"errors"
	"os"
	"time"

	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const (
	handOverInterval = time.Millisecond
	// A client that cannot be handed over is closed once it has been quiet for quietClientAge,
	// when it is least likely to have a command on the way.
	quietClientAge = time.Second
	// maxHandedInputBytes of commands may go with a client. It works off any more here.
	maxHandedInputBytes = 16 << 20
	// maxLeaversAtOnce bounds the descriptors that a hand-over takes beyond the clients' own.
	maxLeaversAtOnce = 256
)

// Handover is what another process needs in order to go on with a client's connection.
type Handover struct {
	Pool string `json:"pool"`
	// User is empty if the client has yet to authenticate.
	User           string `json:"user,omitempty"`
	RESP3          bool   `json:"resp3,omitempty"`
	Database       int    `json:"database,omitempty"`
	Name           string `json:"name,omitempty"`
	LibraryName    string `json:"library_name,omitempty"`
	LibraryVersion string `json:"library_version,omitempty"`
	// Input is what it has sent and has had no reply to.
	Input []byte `json:"input,omitempty"`
}

type leaver struct {
	Handover
	socket *os.File
}

// Listeners returns copies of the pools' sockets by address, for another process's
// [Options.Inherited]. The caller closes them.
func (s *Server) Listeners() (files map[string]*os.File, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if s.stopping {
		return nil, errStopping
	}
	files = map[string]*os.File{}
	for _, shared := range s.servedPools() {
		file, failure := shared.listener.Load().File()
		files[shared.settings().Listen.Addr], err = file, errors.Join(err, failure)
	}
	return files, err
}

// HandOver leaves the listeners to the process that has inherited them, and passes it each
// client between two of its commands; one that is blocked waits on over there. Those under
// TLS, or that subscribe, track or monitor, are closed in a quiet moment. It returns when
// none is left or ctx ends, and the server must then be stopped. pass may not keep the file.
func (s *Server) HandOver(ctx context.Context, pass func(Handover, *os.File) error) (err error) {
	s.reloading.Lock()
	s.stopping = true
	s.reloading.Unlock()
	pools := s.servedPools()
	for _, shared := range pools {
		s.workers[0].run(shared.listener.Load().Leave)
	}
	for remaining := true; remaining && err == nil && ctx.Err() == nil; time.Sleep(handOverInterval) {
		remaining = false
		var leavers []leaver
		for _, shared := range pools {
			s.onEveryLoop(shared.index, func(p *pool) {
				leavers = p.letGo(leavers)
				remaining = remaining || len(p.clients) > 0 || p == p.sides[0] && p.listener.Load().Handshaking()
			})
		}
		for _, l := range leavers {
			if err == nil {
				err = pass(l.Handover, l.socket)
			}
			l.socket.Close()
		}
	}
	for _, shared := range pools {
		s.onEveryLoop(shared.index, (*pool).keepTheRest)
	}
	return err
}

// portable reports whether another process could go on with the client between two commands.
func (c *client) portable() bool {
	return c.modes&^modeRestricted == 0 && c.watch == nil && c.tracker == nil && !c.monitoring &&
		!c.conn.Secure() && c.conn.Unconsumed() <= maxHandedInputBytes
}

func (p *pool) letGo(leavers []leaver) []leaver {
	for _, c := range p.clients {
		c.leaving = true
		switch t, portable := c.task, c.portable(); {
		case c.conn.Closed() || c.quitting || len(leavers) == maxLeaversAtOnce:
		case !portable:
			if c.watch == nil && c.transaction == nil && c.quietFor() >= quietClientAge {
				c.finishUp(interruptedByStop)
			}
		case t != nil && t.cmd.spec.ID != command.Other && mayBlock(t.cmd):
			c.interrupt(interruptedByHandOver)
		case c.head == nil && c.conn.Unsent() == 0:
			if socket, input, err := c.conn.Export(); err == nil { // Or else there may be a descriptor next time.
				leavers = append(leavers, leaver{c.handover(input), socket})
			}
		}
	}
	return leavers
}

func (c *client) handover(input []byte) Handover {
	h := Handover{
		Pool: c.pool.name, RESP3: c.lane.protocol == resp.RESP3, Database: c.lane.database,
		Name: c.name, LibraryName: c.libraryName, LibraryVersion: c.libraryVersion, Input: append(c.pool.unfinished[c], input...),
	}
	if !c.parser.Guest {
		h.User = c.userName()
	}
	return h
}

// postpone leaves a blocking command without a reply, for the next process to run.
func (t *task) postpone(cmd call) {
	if t.pool.unfinished == nil {
		t.pool.unfinished = map[*client][]byte{}
	}
	if t.leaving {
		t.pool.unfinished[t.client] = cmd.encoded
	} else {
		t.quit()
	}
}

// keepTheRest has the clients that were not handed over drained like any other.
func (p *pool) keepTheRest() {
	for _, c := range p.clients {
		if c.leaving = false; p.unfinished[c] != nil {
			c.quit()
		}
		if c.waiting == waitRelease {
			c.resume()
		}
	}
}

// TakeOver goes on with a client that another process has handed over, and closes the
// file. A client whose pool or user is gone is disconnected.
func (s *Server) TakeOver(h Handover, file *os.File) error {
	socket, err := eventloop.Import(file)
	if err != nil {
		return err
	}
	shared, err := s.pool(h.Pool)
	if err == nil && !s.workers[0].loop.Post(func() { shared.sides[0].place(socket, func(c *client) { c.goOn(h) }) }) {
		err = errStopping
	}
	if err != nil {
		socket.Close()
	}
	return err
}

func (c *client) goOn(h Handover) {
	if h.User != "" && !c.become(h.User) {
		c.conn.Close()
		return
	}
	if h.RESP3 {
		c.lane.protocol = resp.RESP3
	}
	c.lane.database, c.name, c.libraryName, c.libraryVersion = h.Database, h.Name, h.LibraryName, h.LibraryVersion
	c.wroteBy = c.pool.worker.clock()
	c.conn.Replay(h.Input)
}
