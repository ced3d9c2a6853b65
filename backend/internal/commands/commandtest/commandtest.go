// Package commandtest runs data commands on a keyspace of their own, with no server.
package commandtest

import (
	"bytes"
	"strings"
	"testing"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// NowMillis is the Unix time, which stands still.
const NowMillis = 1_000_000

// Client implements [commands.Client] and [keyspace.Observer].
type Client struct {
	commands.Context
	// Blocked is what the latest command waits for, or nil.
	Blocked *commands.Wait

	t         testing.TB
	table     commands.Table
	selection effects.Selection
	stream    []byte
}

// New returns a client that knows the commands of one table.
func New(t testing.TB, table commands.Table) *Client {
	c, defaults := &Client{t: t, table: table}, settings.Defaults()
	c.Keyspace, c.Settings, c.Client = keyspace.New(int(defaults.Databases), c, types.Blank), &defaults, c
	c.DB, c.Keyspace.NowMillis, c.Reply.Protocol = c.Keyspace.DB(0), NowMillis, resp.RESP2
	c.Effects = &effects.Recorder{Targets: script.ToFile, Emit: func(unit *effects.Unit) {
		unit.Emit(script.ToFile, &c.selection, func(data []byte) { c.stream = append(c.stream, data...) })
	}}
	c.Effects.AddUnasked(0, "PING") // It takes the stream's first SELECT.
	return c
}

// Expect runs a line of words. It checks the reply, in which spaces stand for line ends,
// and the commands that a replica would be sent.
func (c *Client) Expect(line, reply string, propagated ...string) {
	c.t.Helper()
	args := bytes.Fields([]byte(line))
	spec, err := command.Resolve(args)
	if err != nil {
		c.t.Fatal(err)
	}
	c.Spec, c.Reply.Bytes, c.Blocked, c.stream = spec, nil, nil, nil
	c.Effects.Begin()
	err = c.table[spec.Name](&c.Context, args)
	c.Keyspace.ReleaseValues()
	if c.Effects.End(c.DB.Index(), spec, args, err); err != nil {
		c.Reply.Bytes = resp.AppendError(nil, err.Error())
	}
	var stream []byte
	for _, effect := range propagated {
		stream = resp.AppendCommand(stream, strings.Fields(effect)...)
	}
	if got := strings.Join(strings.Fields(string(c.Reply.Bytes)), " "); got != reply || !bytes.Equal(c.stream, stream) {
		c.t.Errorf("%s:\n got %q, passed on as %q\nwant %q, passed on as %q", line, got, c.stream, reply, stream)
	}
}

// MayBlock is always true.
func (c *Client) MayBlock() bool { return true }

// Block sets Blocked.
func (c *Client) Block(wait commands.Wait) { c.Blocked = &wait }

// Wake has nobody to wake.
func (c *Client) Wake([]byte) {}

// Fail writes an error.
func (c *Client) Fail(err error) { c.Reply.Error(err.Error()) }

// KeyEvent notes a change.
func (c *Client) KeyEvent(_ *keyspace.DB, _ []byte, event keyspace.Event) {
	if event.Class != keyspace.Missed {
		c.Effects.NoteChange()
	}
}

// Replaced notes a change.
func (c *Client) Replaced(_, _ *keyspace.DB) { c.Effects.NoteChange() }
