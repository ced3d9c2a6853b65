package commit

import (
	"bytes"
	"slices"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/pool"
)

// maxScriptedArguments stays below what Lua's unpack takes.
const maxScriptedArguments = 7000

// fullScript applies a part and stores a record on a server that has no memory left. That takes no library,
// and on Redis 7 nothing in MULTI, but it runs a script with this flag. The first write shows that the
// record can be stored, before anything else has changed. The commands come each after its length.
const fullScript = `#!lua flags=allow-oom
local first, database, slot, record = unpack(ARGV, 1, 4)
redis.call('SELECT', first)
redis.call('HSET', KEYS[1], slot, '')
redis.call('HDEL', KEYS[1], slot)
redis.call('SELECT', database)
local results, at = {}, 5
while at <= #ARGV do
	local last = at + ARGV[at]
	results[#results + 1] = redis.pcall(unpack(ARGV, at + 1, last))
	at = last + 1
end
redis.call('SELECT', first)
redis.call('HSET', KEYS[1], slot, record)
return results`

func (b *batch) isFull(s *pool.Shard) bool { return slices.Contains(b.full, s) }

func (b *batch) noteFull(s *pool.Shard) {
	if !b.isFull(s) {
		b.full = append(b.full, s)
	}
}

// suitsFullShard reports whether a full Redis would run the step, and the script can.
func (s *step) suitsFullShard() bool {
	spec := s.cmd.Spec
	return !spec.Flags.Has(command.DenyOOM|command.NoScript) && !call.IsOpaque(spec) && (s.reach == byKey || len(s.cmd.Args) <= maxScriptedArguments)
}

// allowForRecords follows a command on all keys in a full shard's part. The hash of
// records must not be counted, and must stay in the database where it is looked for.
func (s *step) allowForRecords(p *part) {
	switch s.cmd.Spec {
	case countKeys:
		s.uncounted = append(s.uncounted, p.add(p.database, call.New("EXISTS", ledger.Key)))
	case call.SwapDB:
		first, _ := resp.ParseInt(s.cmd.Args[1])
		second, _ := resp.ParseInt(s.cmd.Args[2])
		if min(first, second) == 0 && first != second {
			p.add(int(max(first, second)), call.New("MOVE", ledger.Key, "0"))
		}
	}
}

// applyByScript is the second attempt at the parts whose MULTI has been refused.
func (b *batch) applyByScript(parts []*part, mark ledger.Record) {
	var refused []*part
	for _, p := range parts {
		if resp.IsRefusal(p.fault) && p.isScriptable() {
			b.noteFull(p.shard)
			b.task.Forward(b.LinkTo(p.shard), b.scriptCall(p.shard, mark, p))
			refused = append(refused, p)
		}
	}
	for i, reply := range b.task.CollectRaw() {
		refused[i].take(reply)
		refused[i].dropInexact(b.state.Protocol)
	}
}

// markByScript is for parts that have been applied, while their mark alone has failed within EXEC.
func (b *batch) markByScript(parts []*part, mark ledger.Record) {
	for _, p := range parts {
		b.noteFull(p.shard)
		b.task.Forward(b.LinkTo(p.shard), b.scriptCall(p.shard, mark, new(part)))
	}
	b.task.CollectRaw()
}

func (b *batch) scriptCall(s *pool.Shard, record ledger.Record, p *part) *call.Call {
	first := b.pool.Config.Database
	words := []string{"EVAL", fullScript, "1", ledger.Key, strconv.Itoa(first), strconv.Itoa(s.Database(b.state)), record.Slot, string(record.Encode(new(bytes.Buffer), first))}
	for _, each := range decodeCommands(p.encoded) {
		words = append(append(words, strconv.Itoa(len(each.Args))), each.Words()...)
	}
	b.slot.usedHash = true
	return call.New(words...)
}

func (p *part) isScriptable() bool {
	return !slices.ContainsFunc(decodeCommands(p.encoded), func(each *call.Call) bool {
		return len(each.Args) > maxScriptedArguments || each.Spec.Flags.Has(command.NoScript)
	})
}

// dropInexact forgets the results that Lua may have changed: large numbers, and the types that RESP3 adds.
func (p *part) dropInexact(protocol resp.Protocol) {
	const exactDigits = 15
	for i, result := range p.results {
		switch resp.Kind(result[0]) {
		case resp.KindSimple, resp.KindError:
		case resp.KindInt:
			if len(result) > len(":\r\n")+exactDigits {
				p.results[i] = nil
			}
		default:
			if protocol != resp.RESP2 {
				p.results[i] = nil
			}
		}
	}
}
