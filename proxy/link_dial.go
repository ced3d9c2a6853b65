package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/fence"
	"keyway/internal/login"
	"keyway/internal/resp"
)

// dialer is a link's state between connections.
type dialer struct {
	// cancelDial is set while an attempt is under way.
	cancelDial context.CancelFunc
	// notBefore delays the attempt after a failed one. Requests wait for that
	// attempt rather than fail at once, so a shard that is back is used.
	notBefore time.Duration
	// name is the connection's on the shard, if it has one.
	name string
	// suspect means that the shard's fence has cast doubt on the backlog's routing.
	suspect bool
	// resumed means that the backlog has outlasted a connection or an attempt.
	resumed bool
	// unfenced links carry no keys, and may connect to a shard that is busy.
	unfenced bool
}

// connect starts an attempt, unless one is under way. Name lookup, dial and
// handshake run off the loop. No request is written before the handshake has
// succeeded: it could otherwise run in the wrong database.
func (l *link) connect() {
	if l.conn != nil || l.cancelDial != nil {
		return
	}
	s := l.shard
	server := s.pool.worker.server
	attempt, cancel := context.WithCancel(server.lifetime)
	l.cancelDial = cancel
	delay := l.notBefore - l.loop.Elapsed()
	shared, routedBy := s.pool.poolShared, s.pool.placement
	plan := shared.dialPlan(s.address, l.lane)
	if l.replica != nil {
		if plan.address = l.replica.address; shared.cluster != nil {
			plan.handshake = append(plan.handshake, []string{"READONLY"})
		}
	} else if shared.cluster == nil { // A node that has become a replica redirects by itself.
		plan.primaryOf, plan.wantsPrimary, plan.runID = s.name, s.failsOver && !l.unfenced, s.runID
	}
	if server.id != "" && !s.pool.config.Twemproxy && !l.unfenced {
		l.name = fence.ClientName(server.id) + "/" + strconv.FormatInt(server.lastLinkID.Add(1), 10)
		plan.name = l.name
	}
	fenced := server.refresh != nil && plan.name != "" && shared.cluster == nil
	if l.setup != nil {
		plan.handshake = append(plan.handshake, l.setup)
		if l.lane.protocol == resp.RESP2 {
			plan.inboxHandshake = append(shared.handshake(lane{protocol: resp.RESP3}), []string{"CLIENT", "ID"})
		}
	}

	server.background.Go(func() {
		select {
		case <-time.After(delay):
		case <-attempt.Done():
		}
		var sockets []eventloop.Socket
		var err error
		if fenced {
			sockets, err = l.dialFenced(attempt, plan, shared, server)
		} else {
			sockets, err = plan.dial(attempt)
		}
		posted := l.loop.Post(func() {
			if attempt.Err() == nil {
				l.suspect = l.suspect || fenced && s.pool.placement != routedBy
				l.onDialed(sockets, err)
			} else {
				closeAll(sockets)
			}
		})
		if !posted {
			closeAll(sockets)
		}
	})
}

func closeAll(sockets []eventloop.Socket) {
	for _, socket := range sockets {
		socket.Close()
	}
}

func (l *link) abandonDial() {
	if l.cancelDial != nil {
		l.cancelDial()
		l.cancelDial = nil
	}
}

func (l *link) onDialed(sockets []eventloop.Socket, err error) {
	if err == nil && l.mayBeMisrouted() && !l.backlogStillBelongs() {
		closeAll(sockets)
		l.fail(errKeysMoved)
		return
	}
	l.abandonDial()
	for i, socket := range sockets {
		handler := &connection{link: l}
		conn, adoptErr := l.loop.Adopt(socket, handler)
		handler.conn, err = conn, errors.Join(err, adoptErr)
		if i == 0 {
			l.conn = conn
		} else {
			l.inbox = conn
		}
	}
	if err != nil {
		l.notBefore = l.loop.Elapsed() + redialDelay
		l.breakDown(err)
		return
	}
	if l.resumed {
		l.heardAt = l.loop.Elapsed() // The silence so far was another connection's.
	}
	l.suspect, l.resumed = false, false
	l.writeBacklog()
	l.conn.NotifyDrain()
}

// handshake lists the commands that put a new connection into a lane.
func (p *poolShared) handshake(l lane) (commands [][]string) {
	if l.protocol == resp.RESP3 {
		commands = append(commands, []string{"HELLO", "3"})
	}
	if database := p.settings().Database + l.database; database != 0 {
		commands = append(commands, []string{"SELECT", strconv.Itoa(database)})
	}
	return commands
}

// dialPlan is all that an attempt needs, so that it touches nothing of the loop's.
type dialPlan struct {
	address   conf.Address
	login     login.Credentials
	timeout   time.Duration
	handshake [][]string
	// inboxHandshake, if set, ends by asking for the id that the last command of
	// the handshake is redirected to.
	inboxHandshake [][]string
	name           string
	// primaryOf names the shard whose primary is dialled, if one is.
	primaryOf string
	// wantsPrimary turns down a server that has become a replica, or is not runID if that is set.
	wantsPrimary bool
	runID        string
	// check, if set, has the last word on the link's connection.
	check func(*resp.Client) error
}

func (p *poolShared) dialPlan(address conf.Address, in lane) dialPlan {
	config := p.settings()
	return dialPlan{address: address, login: login.ToShards(*config), timeout: cmp.Or(config.Timeout, defaultDialTimeout), handshake: p.handshake(in)}
}

// dial returns the link's socket, and then its inbox's if it has one.
func (p dialPlan) dial(ctx context.Context) ([]eventloop.Socket, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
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
	socket, _, err := p.open(ctx, p.handshake, p.check)
	if err != nil {
		closeAll(sockets)
		return nil, err
	}
	return slices.Insert(sockets, 0, socket), nil
}

func (p dialPlan) open(ctx context.Context, handshake [][]string, check func(*resp.Client) error) (socket eventloop.Socket, lastReply resp.Value, err error) {
	client, err := p.login.Dial(ctx, p.address)
	if err != nil {
		return socket, lastReply, err
	}
	defer context.AfterFunc(ctx, func() { client.Close() })()
	if lastReply, err = p.greet(client, handshake); err == nil && check != nil {
		err = check(client)
	}
	if err != nil {
		client.Close()
		return socket, lastReply, err
	}
	socket, err = eventloop.Detach(client.Conn)
	return socket, lastReply, err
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
	if reply, err := client.Do("CLIENT", "SETNAME", p.name); err != nil && (reply.Err() == nil || bytes.HasPrefix(reply.Text, []byte("BUSY"))) {
		return lastReply, fmt.Errorf("CLIENT SETNAME failed: %w", err)
	}
	return lastReply, nil
}
