package browsertest

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
)

// The errors are Go's own values, so that a change of their wording fails this test.
func gosErrorsAreExplained(t *testing.T, p page, _ *keyway) {
	here, there := &net.TCPAddr{IP: net.IPv6loopback, Port: 1}, &net.TCPAddr{IP: net.IPv6loopback, Port: 2}
	dial := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Addr: there, Err: err} }
	read := func(err error) error {
		return &net.OpError{Op: "read", Net: "tcp", Source: here, Addr: there, Err: err}
	}
	p.run(`void import("./assets/explain.js").then(({ explain }) => { window.explain = explain; })`)
	p.awaitThat("the module is loaded", `window.explain`)
	for _, c := range []struct {
		err  error
		want string
	}{
		{dial(os.NewSyscallError("connect", syscall.ECONNREFUSED)), "nothing listens at [::1]:2"},
		{dial(os.NewSyscallError("connect", syscall.EHOSTUNREACH)), "[::1]:2 cannot be reached: no route to host"},
		{dial(os.ErrDeadlineExceeded), "[::1]:2 does not answer in time"},
		{read(os.ErrDeadlineExceeded), "[::1]:2 does not answer in time"},
		{read(os.NewSyscallError("read", syscall.ECONNRESET)), "the connection to [::1]:2 was lost"},
		{&net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host", Name: "redis.invalid", Server: "[::1]:53"}}, "the name redis.invalid is not known"},
		{io.EOF, "the server has closed the connection"},
		{context.DeadlineExceeded, "no answer came in time"},
	} {
		const prefix = `shard "EOF": `
		got, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](fmt.Sprintf("explain(%q)", prefix+c.err.Error())))
		if got != prefix+c.want {
			t.Errorf("%q is explained as %q: %v", c.err, got, err)
		}
	}
}
