package proxy

import (
	"context"
	"errors"
	"os"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/task"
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
		return nil, link.ErrStopping
	}
	files = map[string]*os.File{}
	for _, shared := range s.served() {
		file, failure := shared.listener.Load().File()
		files[shared.Settings().Listen.Addr], err = file, errors.Join(err, failure)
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
	pools := s.served()
	for _, shared := range pools {
		s.workers[0].loop.Do(shared.listener.Load().Leave)
	}
	for remaining := true; remaining && err == nil && ctx.Err() == nil; time.Sleep(handOverInterval) {
		remaining = false
		var leavers []leaver
		for _, shared := range pools {
			shared.onEveryLoop(func(f *frontend) {
				leavers = f.letGo(leavers)
				remaining = remaining || len(f.clients) > 0 || f == f.sides[0] && f.listener.Load().Handshaking()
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
		shared.onEveryLoop((*frontend).keepTheRest)
	}
	return err
}

// portable reports whether another process could go on with the client between two commands.
func (c *client) portable() bool {
	return c.modes&^(modeRestricted|modeGuest) == 0 && !c.readsExactly() && c.monitor == nil &&
		!c.conn.Secure() && c.conn.Unconsumed() <= maxHandedInputBytes
}

func (f *frontend) letGo(leavers []leaver) []leaver {
	for _, c := range f.clients {
		c.leaving = true
		switch t, portable := c.task, c.portable(); {
		case c.conn.Closed() || c.quitting || len(leavers) == maxLeaversAtOnce:
		case !portable:
			if c.watch == nil && c.transaction == nil && c.quietFor() >= quietClientAge {
				c.finishUp(task.ByStop)
			}
		case t != nil && t.Cmd.Blocks():
			c.task.Interrupt(task.ByHandOver)
		case c.head == nil && c.conn.Unsent() == 0:
			if socket, input, err := c.conn.Export(); err == nil { // Or else there may be a descriptor next time.
				leavers = append(leavers, leaver{handoverOf(c, input), socket})
			}
		}
	}
	return leavers
}

func handoverOf(c *client, input []byte) Handover {
	h := Handover{
		Pool: c.front.Name, RESP3: c.state.Protocol == resp.RESP3, Database: c.state.Database,
		Name: c.name, LibraryName: c.libraryName, LibraryVersion: c.libraryVersion, Input: append(c.front.unfinished[c], input...),
	}
	if !c.isGuest() {
		h.User = c.user.Name()
	}
	return h
}

// keepTheRest has the clients that were not handed over drained like any other.
func (f *frontend) keepTheRest() {
	for _, c := range f.clients {
		if c.leaving = false; f.unfinished[c] != nil {
			c.quit()
		}
		if c.waiting == waitRelease {
			c.Resume()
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
	shared, err := s.frontend(h.Pool)
	if err == nil && !s.workers[0].loop.Post(func() { shared.sides[0].place(socket, func(c *client) { goOn(c, h) }) }) {
		err = link.ErrStopping
	}
	if err != nil {
		socket.Close()
	}
	return err
}

func goOn(c *client, h Handover) {
	if h.Database != 0 && c.front.HasOneDatabase() {
		c.conn.Close()
		return
	}
	if h.User != "" {
		user := c.front.users.Named(h.User)
		if user == nil || !user.Enabled() || c.front.shutsOut(c.conn.RemoteAddr) {
			c.conn.Close()
			return
		}
		c.logIn(user)
	}
	if h.RESP3 {
		c.state.Protocol = resp.RESP3
	}
	c.state.Database, c.name, c.libraryName, c.libraryVersion = h.Database, h.Name, h.LibraryName, h.LibraryVersion
	c.wroteBy = c.worker.loop.Clock()
	c.conn.Replay(h.Input)
}
