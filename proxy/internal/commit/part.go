package commit

import (
	"bytes"
	"errors"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

var setMany = command.Named("mset")

// part is one shard's commands in a round.
type part struct {
	shard   *pool.Shard
	encoded []byte
	// commands lie in encoded, one after the other. database is the one that they end in.
	commands []encodedCommand
	database int
	writes   bool
	// scripts has the digests of those that are spelled out in encoded.
	scripts map[string]bool

	open openCommand

	// link has taken the part's intent, over the connection with a number.
	link       *link.Link
	connection int
	// fault is why the part's latest request failed. full says that its records went to the hash.
	fault error
	full  bool
	// results has one for each command, once the part has been applied. One that could not be told exactly is nil.
	results [][]byte
}

type encodedCommand struct {
	spec *command.Spec
	end  int
}

// openCommand is a part's last, while it still takes operands.
type openCommand struct {
	spec *command.Spec // nil if there is none
	// words are encoded, without the header that counts them.
	words *bytes.Buffer
	count int
	// step has given it the latest operands, and has it at an index of its pieces.
	step  *step
	piece int
}

// piece is one command of a part.
type piece struct {
	part  *part
	index int
}

func (p piece) result() outcome.Reply { return outcome.Of(p.part.results[p.index]) }

func (p *part) add(database int, cmd *call.Call) piece {
	p.closeCommand()
	p.selectDatabase(database)
	p.encoded = append(p.encoded, cmd.Encoded...)
	return p.endCommand(cmd.Spec)
}

// openFor returns the command that takes a step's next operands. MSETs in a row share one,
// which has the same effect and reply, and costs the shard half.
func (p *part) openFor(database int, s *step) piece {
	if s.cmd.Spec != setMany || p.open.spec != setMany || database != p.database || p.open.isFull() {
		p.closeCommand()
		p.selectDatabase(database)
		p.open.spec, p.open.words = s.cmd.Spec, borrowBuffer()
		p.open.add(s.cmd.Args[:1])
	}
	p.open.step = s
	return piece{p, len(p.commands)}
}

func (c *openCommand) add(words [][]byte) {
	c.words.Grow(call.EncodedSize(words))
	encoded := c.words.AvailableBuffer()
	for _, word := range words {
		encoded = resp.AppendBulk(encoded, word)
	}
	c.words.Write(encoded)
	c.count += len(words)
}

func (c *openCommand) isFull() bool { return c.count+c.spec.KeyStep > maxScriptedArguments }

func (p *part) closeCommand() {
	if c := p.open; c.spec != nil {
		p.encoded, p.open = append(resp.AppendArrayHeader(p.encoded, c.count), c.words.Bytes()...), openCommand{}
		returnBuffer(c.words)
		p.endCommand(c.spec)
	}
}

// noteScript says that the part has a script's source, and reports whether it had already.
// One copy is enough, since the shard keeps what EVAL has run.
func (p *part) noteScript(digest []byte) (known bool) {
	if p.scripts[string(digest)] {
		return true
	}
	if p.scripts == nil {
		p.scripts = map[string]bool{}
	}
	p.scripts[string(digest)] = true
	return false
}

func (p *part) selectDatabase(database int) {
	if database != p.database {
		p.database = database
		p.encoded = resp.AppendCommand(p.encoded, "SELECT", strconv.Itoa(p.shard.Pool.Config.Database+database))
		p.endCommand(call.Select)
	}
}

func (p *part) endCommand(spec *command.Spec) piece {
	p.commands, p.writes = append(p.commands, encodedCommand{spec, len(p.encoded)}), p.writes || call.MayWrite(spec)
	return piece{p, len(p.commands) - 1}
}

// calls returns the commands, with room for one more. Only scripts have their arguments, which is all that a link looks at.
func (p *part) calls() []*call.Call {
	calls, storage, start := make([]*call.Call, len(p.commands), len(p.commands)+1), make([]call.Call, len(p.commands)), 0
	for i, c := range p.commands {
		if encoded := p.encoded[start:c.end]; call.Has(c.spec, call.Scripting) {
			calls[i] = call.Decode(c.spec, encoded)
		} else {
			storage[i].Spec, storage[i].Encoded, calls[i] = c.spec, encoded, &storage[i]
		}
		start = c.end
	}
	return calls
}

// decodeCommands undoes the encoding of a record's commands. A module's has no spec of its own.
func decodeCommands(encoded []byte) (commands []*call.Call) {
	for len(encoded) > 0 {
		var next []byte
		next, encoded = resp.Next(encoded)
		commands = append(commands, call.Resolve(next))
	}
	return commands
}

// take notes the reply to the part's EXEC, and returns the results that follow the part's own.
func (p *part) take(reply outcome.Reply) (others []byte) {
	if p.fault = errorOf(reply); p.fault != nil {
		return nil
	}
	count, elements := resp.Header(reply.Raw)
	if resp.Kind(reply.Raw[0]) != resp.KindArray || count < len(p.commands) {
		p.fault = p.tooShort()
		return nil
	}
	p.results = make([][]byte, len(p.commands))
	for i := range p.results {
		p.results[i], elements = resp.Next(elements)
	}
	return elements
}

func (p *part) tooShort() error {
	return outcome.Unavailable(p.shard.Name, errors.New("its reply to EXEC is too short, or does not fit in max_client_memory"), outcome.MaybeApplied).Failure
}

func (p *part) hasReconnected() bool { return p.link != nil && p.link.Connection() != p.connection }

func (p *part) isFull() bool { return resp.IsOutOfMemory(p.fault) }

// canRetryFull reports whether the part has only just found its shard full.
func (p *part) canRetryFull() bool { return p.isFull() && p.writes && !p.full }
