// Package descriptors keeps some of the process's descriptors from its clients.
//
// The kernel always gives out the lowest free number. So a use that is denied the numbers from some
// point on can never take the last ones, and nothing has to be counted.
package descriptors

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"syscall"
)

const (
	// Each use leaves those before it an eighth of the limit, up to maxReserve.
	reserveDivisor = 8
	maxReserve     = 4096
)

// ErrScarce refuses a descriptor that is kept for a more important use.
var ErrScarce = errors.New("the proxy is short of descriptors; raise its limit (ulimit -n)")

// Use is what a descriptor is for. Later ones are refused first.
type Use int

// The uses.
const (
	// Own descriptors serve all clients, or the control plane.
	Own Use = iota
	// Borrowed ones serve one client for a moment.
	Borrowed
	// Lasting ones are a client's for as long as it likes.
	Lasting
)

// limit is the highest that the process has been seen to have.
var limit atomic.Int64

// Allows reports whether a use may keep the descriptor with a number.
func (u Use) Allows(fd int) bool {
	if u == Own || fd < u.share() {
		return true
	}
	return fd < u.Most() // An operator may have raised the limit.
}

// Most returns how many descriptors the process may have before the use is refused.
func (u Use) Most() int {
	var now syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &now); err != nil {
		return math.MaxInt32
	}
	limit.Store(max(limit.Load(), int64(min(now.Cur, math.MaxInt32))))
	return u.share()
}

func (u Use) share() int {
	most := int(limit.Load())
	return most - int(u)*min(most/reserveDivisor, maxReserve)
}

type useKey struct{}

// For returns a context whose dials are for a use.
func For(ctx context.Context, use Use) context.Context { return context.WithValue(ctx, useKey{}, use) }

// Control is for a net.Dialer, which then gives up a socket that its use may not keep before it connects.
func Control(ctx context.Context, _, _ string, socket syscall.RawConn) error {
	use, _ := ctx.Value(useKey{}).(Use)
	allowed := false
	if err := socket.Control(func(fd uintptr) { allowed = use.Allows(int(fd)) }); err != nil || allowed {
		return err
	}
	return ErrScarce
}
