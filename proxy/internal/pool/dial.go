package pool

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/base/descriptors"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/liveness"
	"keyway/internal/shard/login"
	"keyway/proxy/internal/link"
)

func (s linkOwner) PrepareDial(options link.Options) link.Attempt {
	p, process := s.Pool.Shared, s.Pool.Process
	plan, fenced := p.dialPlan(s.Address, options.State), options.Replica == nil && options.Role != link.Keyless
	if options.Role == link.Keyless {
		plan.handshake = nil // A server in a slow script would refuse SELECT.
	} else {
		plan.tune = p.tune
	}
	if options.Replica != nil {
		if plan.address = options.Replica.Address; p.IsCluster && options.Role != link.Keyless {
			plan.handshake = append(plan.handshake, []string{"READONLY"})
		}
	} else if !p.IsCluster { // A node that has become a replica redirects by itself.
		plan.wantsPrimary, plan.runID = s.FailsOver && fenced, s.runID
	}
	if process.ID != "" && !s.Pool.Config.Twemproxy && fenced {
		owner := process.ID
		if plan.claimant = p.Claimant.Load(); plan.claimant != nil {
			owner = plan.claimant.Name
		}
		plan.name = fence.ClientName(owner) + "/" + strconv.FormatInt(process.lastLinkID.Add(1), 10) + options.Label
	}
	plan.use = options.DescriptorUse()
	if options.Setup != nil {
		plan.handshake = append(plan.handshake, options.Setup)
		if options.State.Protocol == resp.RESP2 {
			plan.inboxHandshake = append(p.handshake(link.State{Protocol: resp.RESP3}), []string{"CLIENT", "ID"})
		}
	}
	if process.Refresh == nil || plan.name == "" || p.IsCluster {
		return link.Attempt{Name: plan.name, Dial: func(ctx context.Context, _ func()) ([]eventloop.Socket, error) { return plan.dial(ctx) }}
	}
	routedBy := s.Pool.Placement
	return link.Attempt{
		Name: plan.name,
		Dial: func(ctx context.Context, outdated func()) ([]eventloop.Socket, error) {
			return p.dialFenced(ctx, s.Name, plan, outdated)
		},
		Outdated: func() bool { return s.Pool.Placement != routedBy },
	}
}

// Visit connects to a server, off the loops and within the pool's timeout, only to read from it. It
// returns the answer to a first question, which must succeed, after any more that visit asks.
func (p *Shared) Visit(ctx context.Context, address conf.Address, question []string, visit func(*resp.Client)) (resp.Value, error) {
	plan := p.dialPlan(address, link.Default)
	plan.name = fence.ReaderName
	ctx, cancel := context.WithTimeout(ctx, plan.timeout)
	defer cancel()
	server, err := plan.login.Dial(ctx, address)
	if err != nil {
		return resp.Value{}, err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	answer, err := plan.greet(server, append(plan.handshake, question))
	if err == nil && visit != nil {
		visit(server)
	}
	return answer, err
}

// handshake lists the commands that put a new connection into a state.
func (p *Shared) handshake(state link.State) (commands [][]string) {
	if state.Protocol == resp.RESP3 {
		commands = append(commands, []string{"HELLO", "3"})
	}
	if database := p.Settings().Database + state.Database; database != 0 {
		commands = append(commands, []string{"SELECT", strconv.Itoa(database)})
	}
	return commands
}

// dialPlan is all that an attempt needs, so that it touches nothing of the loop's.
type dialPlan struct {
	address conf.Address
	login   login.Credentials
	// busyTimeout, if set, replaces timeout. The link gives up earlier unless hosts shows the server busy.
	timeout, busyTimeout time.Duration
	hosts                *liveness.Hosts
	use                  descriptors.Use
	handshake            [][]string
	// inboxHandshake, if set, ends by asking for the id that the last command of
	// the handshake is redirected to.
	inboxHandshake [][]string
	name           string
	// claimant, if set, is the one that the name belongs to.
	claimant *Claimant
	// wantsPrimary turns down a server that has become a replica, or is not runID if that is set.
	wantsPrimary bool
	runID        string
	// check, if set, has the last word on the link's connection.
	check func(*resp.Client) error
	// tune, if set, is for a server that has passed the check.
	tune func(context.Context, conf.Address, *resp.Client) error
}

func (p *Shared) tune(ctx context.Context, address conf.Address, server *resp.Client) error {
	return p.Tuner.Tune(ctx, address, server, len(p.Neighbours()) > 0)
}

func (p *Shared) dialPlan(address conf.Address, in link.State) dialPlan {
	config := p.Settings()
	return dialPlan{
		address: address, login: login.ToShards(*config), handshake: p.handshake(in),
		timeout: cmp.Or(config.Timeout, link.DefaultTimeout), busyTimeout: config.BusyTimeout, hosts: &p.Process.Hosts,
	}
}

// dial returns the link's socket, and then its inbox's if it has one.
func (p dialPlan) dial(ctx context.Context) ([]eventloop.Socket, error) {
	ctx, cancel := context.WithTimeout(descriptors.For(ctx, p.use), max(p.timeout, p.busyTimeout))
	defer cancel()
	var sockets []eventloop.Socket
	if p.inboxHandshake != nil {
		inbox, id, err := p.open(ctx, p.inboxHandshake, nil)
		if err != nil {
			return nil, err
		}
		last := len(p.handshake) - 1
		p.handshake = slices.Clone(p.handshake)
		p.handshake[last] = slices.Concat(p.handshake[last], []string{"REDIRECT", id.String()})
		sockets = append(sockets, inbox)
	}
	socket, _, err := p.open(ctx, p.handshake, func(server *resp.Client) error { return p.admit(ctx, server) })
	if err != nil {
		for _, inbox := range sockets {
			inbox.Close()
		}
		return nil, err
	}
	return slices.Insert(sockets, 0, socket), nil
}

func (p dialPlan) admit(ctx context.Context, server *resp.Client) (err error) {
	if p.check != nil {
		err = p.check(server)
	}
	if err == nil && p.tune != nil {
		err = p.tune(ctx, p.address, server)
	}
	return err
}

func (p dialPlan) open(ctx context.Context, handshake [][]string, check func(*resp.Client) error) (socket eventloop.Socket, lastReply resp.Value, err error) {
	plain, err := p.connect(ctx)
	if err != nil {
		return socket, lastReply, err
	}
	defer context.AfterFunc(ctx, func() { plain.Close() })()
	var client *resp.Client
	err = p.await(plain, func() (err error) {
		if client, err = p.login.Open(ctx, plain, p.address); err != nil {
			return err
		}
		if lastReply, err = p.greet(client, handshake); err == nil && check != nil {
			err = check(client)
		}
		if err != nil {
			client.Close()
		}
		return err
	})
	if err == nil {
		socket, err = eventloop.Detach(client.Conn)
	}
	if err == nil && !p.use.Allows(socket.FD()) { // It has a new number.
		socket.Close()
		err = descriptors.ErrScarce
	}
	return socket, lastReply, err
}

func (p dialPlan) connect(ctx context.Context) (net.Conn, error) {
	if p.busyTimeout == 0 {
		return (&net.Dialer{ControlContext: descriptors.Control}).DialContext(ctx, string(p.address.Network), p.address.Addr)
	}
	return liveness.Connect(ctx, p.address, p.timeout)
}

func (p dialPlan) await(plain net.Conn, handshake func() error) error {
	if p.busyTimeout == 0 {
		return handshake()
	}
	return p.hosts.Await(p.address, plain, handshake)
}

func (p dialPlan) greet(client *resp.Client, handshake [][]string) (lastReply resp.Value, err error) {
	for _, words := range handshake {
		if lastReply, err = client.Do(words...); err != nil {
			return lastReply, fmt.Errorf("%s failed: %w", words[0], err)
		}
	}
	if p.wantsPrimary {
		if err := checkPrimary(client, p.runID); err != nil {
			return lastReply, err
		}
	}
	if p.name == "" {
		return lastReply, nil
	}
	// A shard that has disabled CLIENT can still be served from.
	if reply, err := client.Do("CLIENT", "SETNAME", p.name); err != nil && (reply.Err() == nil || resp.IsBusy(err) || resp.IsOutOfClients(err)) {
		return lastReply, fmt.Errorf("CLIENT SETNAME failed: %w", err)
	}
	return lastReply, nil
}
