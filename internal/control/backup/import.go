package backup

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"keyway/internal/base/certs"
	"keyway/internal/base/tlsconn"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

const defaultPort = "6379"

// IsServer reports whether an import's source is the URL of a server, and not a file's path.
func IsServer(source string) bool { return strings.Contains(source, "://") }

// ParseURL reads redis://[[user]:password@]host[:port], or rediss:// for TLS. Its errors
// never show the password.
func ParseURL(source string) (*url.URL, error) {
	location, err := url.Parse(source)
	if err != nil || location.Scheme != "redis" && location.Scheme != "rediss" || location.Hostname() == "" || strings.Trim(location.Path, "/") != "" {
		return nil, errors.New("a server to import from is written redis://[[USER]:PASSWORD@]HOST[:PORT], or rediss:// for TLS")
	}
	return location, nil
}

// serverAt reads the certificate files that a rediss:// URL names in its query.
func serverAt(source string) (server transfer.Server, err error) {
	location, err := ParseURL(source)
	if err != nil {
		return server, err
	}
	var secure *tls.Config
	if options := location.Query(); location.Scheme == "rediss" {
		secure, err = certs.Files{CA: options.Get("cacert"), Cert: options.Get("cert"), Key: options.Get("key")}.Client(options.Get("sni"))
	}
	address := net.JoinHostPort(location.Hostname(), cmp.Or(location.Port(), defaultPort))
	server = transfer.Server{Address: address, Username: location.User.Username(), Dial: func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, replyTimeout)
		defer cancel()
		return tlsconn.Dial(ctx, "tcp", address, secure)
	}}
	server.Password, _ = location.User.Password()
	return server, err
}

// importServer copies a running server's keys, and then follows its writes until it is
// asked to finish. If requests is nil, it ends once it has caught up.
//
// It never starts over by itself: that would take emptying the pool, and clients may
// have moved there already.
func (p *Pool) importServer(ctx context.Context, source transfer.Server, options Options, requests <-chan finishRequest) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	plan := p.plan(options)
	plan.Sources, plan.Merge = []transfer.Server{source}, options.takesWrites()
	route := plan.Route
	plan.Route = func(source int, key []byte) int {
		shard := route(source, key)
		if shard == transfer.Stays {
			fail(fmt.Errorf("key %.200q: %w", key, errRoutedAway))
		}
		return shard
	}
	if err := p.checkImport(ctx, plan, options.Existing); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if !options.takesWrites() || options.keepsRollback() {
		if err := p.refuseWrites(ctx, importRefusal); err != nil {
			return err
		}
		if err := p.checkShards(ctx, options.Existing); err != nil { // A client may have written just before.
			return err
		}
	}
	running, err := p.copyServer(ctx, plan, options)
	if err != nil {
		return err
	}
	defer running.Close()
	if options.takesWrites() && options.keepsRollback() {
		p.allowWrites()
	}
	err = p.reportingOn(ctx, running, "following", func() error {
		if requests == nil {
			return running.Finish(ctx)
		}
		return follow(ctx, running, requests)
	})
	if err == nil && p.Databases != nil { // The copy passes over other databases, which were empty at its start.
		_, err = p.checkSource(ctx, source)
	}
	if err != nil {
		return fmt.Errorf("%w; the pool keeps what it has received", err)
	}
	if !options.takesWrites() {
		p.allowWrites()
	}
	return nil
}

const importRefusal = "NOPERM the pool takes no writes while it imports from another server; " +
	"end the import with `keyway import --finish` or `keyway abort`"

// takesWrites reports whether the pool's clients may write during an import from a server.
func (o Options) takesWrites() bool { return o.Existing == Merge || o.Force }

// copyServer returns once the pool has the source's snapshot. Only until then is a failure
// rolled back: later, the pool may have the last copy of a source that is lost.
func (p *Pool) copyServer(ctx context.Context, plan transfer.Plan, options Options) (running *transfer.Transfer, err error) {
	err = p.writeAll(ctx, options, func() error {
		if err := p.makeRoom(ctx, options.Existing); err != nil {
			return err
		}
		if running, err = transfer.Start(ctx, plan); err != nil {
			return err
		}
		err := p.reportingOn(ctx, running, "copying", func() error { return running.AwaitSnapshots(ctx) })
		if err != nil {
			running.Close()
		}
		return err
	})
	if err != nil && running != nil {
		running.Close()
	}
	return running, err
}

// checkSource returns the source's INFO.
func (p *Pool) checkSource(ctx context.Context, source transfer.Server) (info resp.Info, err error) {
	err = ask(ctx, source, func(s resp.Session) (err error) {
		info, err = s.Info()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("source %v: %w", source, err)
	}
	for database := range resp.InfoDatabases(info) {
		if !p.uses(database) {
			return nil, fmt.Errorf("source %v has keys in database %d, which the pool does not have", source, database)
		}
	}
	return info, nil
}

func (p *Pool) checkImport(ctx context.Context, plan transfer.Plan, existing Existing) error {
	info, err := p.checkSource(ctx, plan.Sources[0])
	if err != nil {
		return err
	}
	err = p.askEachShard(ctx, func(_ int, s resp.Session) error {
		shard, err := s.Info()
		if err == nil && shard["run_id"] == info["run_id"] {
			return errors.New("it is the source itself")
		}
		if err == nil && shard["master_replid"] == info["master_replid"] {
			return errors.New("the source is its replica")
		}
		return err
	})
	if err == nil {
		err = p.checkShards(ctx, existing)
	}
	if err != nil {
		return err
	}
	// The memory that is about to be freed is not known, so eviction is left for the copy to notice.
	plan.AllowEviction = plan.AllowEviction || existing == Replace
	_, err = transfer.Check(ctx, plan)
	return cmp.Or(err, context.Cause(ctx))
}
