package hot

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/combine"
)

// maxSampledKeys are drawn from a command that has more.
const maxSampledKeys = 8

// Samples are those of one request, until its reply has come. The zero value is empty, and may be reused.
type Samples struct {
	drawn []hotkey.Sample
	keys  []byte // theirs
	// operands is the number of keys that share the command's bytes.
	operands int
	indexes  []int
}

// Due counts a request, and reports whether it is to be sampled.
func (p *Pool) Due() bool { return p.sampler.Due() && p.heat.samples() }

// Skip is [Pool.Draw] for a request that has no keys to count.
func (p *Pool) Skip() { p.sampler.Draw(0) }

// Draw notes some of the keys of a request that is due.
func (p *Pool) Draw(s *Samples, cmd *call.Call, database int, client string) {
	keys := append(s.indexes[:0], cmd.KeyIndexes()...)
	count := min(len(keys), maxSampledKeys)
	weight := p.sampler.Draw(count)
	if s.operands = len(keys); len(keys) <= maxKeptTouches {
		s.indexes = keys
	}
	for i := range count {
		pick := i + rand.IntN(len(keys)-i)
		keys[i], keys[pick] = keys[pick], keys[i]
		if key := cmd.Args[keys[i]]; len(key) <= hotkey.MaxKeyBytes {
			s.keys = append(s.keys, key...)
			s.drawn = append(s.drawn, hotkey.Sample{
				Key: s.keys[len(s.keys)-len(key):], Database: database, Client: client, Write: cmd.Writes(), Combinable: combine.Suits(cmd),
				Weight: weight * float64(len(keys)) / float64(count), Bytes: len(cmd.Encoded),
			})
		}
	}
}

// Finish counts a request's samples with its reply, empties them, and reports whether there were any.
func (p *Pool) Finish(s *Samples, spec *command.Spec, reply []byte, latency time.Duration) (sampled bool) {
	for _, sample := range s.drawn {
		sample.Bytes, sample.Whole = (sample.Bytes+len(reply))/s.operands, spec.SingleKey() || s.operands == 1 && !call.Has(spec, call.Scripting)
		if !spec.Flags.Has(command.Blocking) {
			sample.Latency = latency
		}
		if len(reply) > 0 && resp.Kind(reply[0]) == resp.KindInt && tellsLength(spec.Name) {
			sample.Members, _ = resp.Header(reply)
		}
		p.add(sample)
	}
	sampled, s.drawn, s.keys = len(s.drawn) > 0, s.drawn[:0], s.keys[:0]
	return sampled
}

func (p *Pool) add(sample hotkey.Sample) { p.loop.sides[p.Home(sample.Key).Index].sampler.Add(sample) }

func tellsLength(name string) bool {
	return name == "hlen" || name == "llen" || name == "xlen" || name == "scard" || name == "zcard" || strings.HasSuffix(name, "push")
}

// IsBig reports whether a request and its reply are large enough for [Pool.NoteBig].
func (p *Pool) IsBig(sizeBytes int) bool { return sizeBytes > p.bigBytes }

// NoteBig tells of a command on one key that was not sampled, if the key lies within the start of its encoding.
func (p *Pool) NoteBig(start []byte, database, sizeBytes int) {
	if p.heat.Mode() == hotkey.Off || !p.sampler.WantsNote(sizeBytes) {
		return
	}
	lines := bytes.SplitN(start, []byte("\r\n"), 5) // count, length, name, length, key
	if len(lines) < 5 {
		return
	}
	if length, _ := resp.ParseInt(lines[3][1:]); length <= int64(len(lines[4])) {
		p.add(hotkey.Sample{Key: lines[4][:length], Database: database, Bytes: sizeBytes, Whole: true})
	}
}
