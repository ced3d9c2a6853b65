package eventloop

import "fmt"

// Driver is how a loop's reads and writes reach the kernel. Handlers are told the same
// things in the same order under each.
type Driver uint8

// The drivers.
const (
	// Auto is IOUring where the kernel allows it, and Poller elsewhere.
	Auto Driver = iota
	// Poller makes a system call for each read and each write.
	Poller
	// IOUring makes one for a batch of them.
	IOUring
)

// DriverNames are the drivers' names in settings, by value.
func DriverNames() []string { return []string{Auto: "auto", Poller: "poller", IOUring: "io_uring"} }

func (d Driver) String() string { return DriverNames()[d] }

// Check says why this process cannot use the driver, if so.
func (d Driver) Check() error {
	opened, err := d.open()
	if err == nil {
		opened.close()
	}
	return err
}

// Driver is the one in use, and so never Auto. Any goroutine may ask.
func (l *Loop) Driver() Driver { return l.driver.kind() }

// driver stands between the poller's events and their watchers, and sees a round's output
// before it is written. Whatever it leaves undone, a connection does with a system call.
type driver interface {
	kind() Driver
	// dispatch has w told of an event, now or by the next catchUp, and after all earlier ones.
	dispatch(w watcher, ready readiness)
	// catchUp delivers the events that have been held back.
	catchUp()
	// sendAhead may send output that is about to be flushed. It calls no handler.
	sendAhead(conns []*Conn)
	close()
}

func (d Driver) open() (driver, error) {
	if d == Poller {
		return direct{}, nil
	}
	ring, err := openRing()
	switch {
	case err == nil:
		return newBatcher(ring), nil
	case d == Auto:
		return direct{}, nil
	}
	return nil, fmt.Errorf("io_uring cannot be used here: %w; choose the driver auto or poller", err)
}

// direct is the driver that leaves all to the connections.
type direct struct{}

func (direct) kind() Driver                        { return Poller }
func (direct) dispatch(w watcher, ready readiness) { w.onEvent(ready) }
func (direct) catchUp()                            {}
func (direct) sendAhead([]*Conn)                   {}
func (direct) close()                              {}
