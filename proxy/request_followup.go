package proxy

import (
	"bytes"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"keyway/hotkey"
	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	// maxSampledKeys are drawn from a command that has more.
	maxSampledKeys   = 8
	maxFreeFollowUps = 1024
	maxLabelBytes    = 64
)

// effects are what a write does to the proxy's own state.
type effects struct {
	written []*hotKey
	// filled are the leased keys that it may set.
	filled []hotkey.ID
}

// followUp is what a few requests need done before their reply is released.
type followUp struct {
	effects
	samples []hotkey.Sample
	keys    []byte // the samples'
	// operands is the number of keys that share the command's bytes.
	operands int
	// copied is set if the command is meant for the mirror too.
	copied *copiedRequest
}

func (r *request) follow() *followUp {
	if w := r.client.pool.worker; r.followUp == nil {
		if last := len(w.freeFollowUps) - 1; last >= 0 {
			r.followUp, w.freeFollowUps = w.freeFollowUps[last], w.freeFollowUps[:last]
		} else {
			r.followUp = new(followUp)
		}
	}
	return r.followUp
}

// beginEffects takes over those of the command being dispatched, before it is sent.
func (r *request) beginEffects(of *effects) {
	beginWrites(of.written)
	f := r.follow()
	f.written, f.filled = append(f.written, of.written...), append(f.filled, of.filled...)
	of.reset()
}

func (e *effects) reset() {
	clear(e.written)
	e.written, e.filled = e.written[:0], e.filled[:0]
}

// sample notes the keys of a request that the sampler has picked.
func (c *client) sample(r *request, cmd call) {
	if c.pool.heat.mode() == hotkey.Off {
		return
	}
	if !cmd.spec.HasKeys() || !cmd.spec.Accepts(len(cmd.args)) || c.parser.Guest {
		c.pool.sampler.Draw(0)
		return
	}
	keys := c.keyIndexes(cmd)
	f, drawn := r.follow(), min(len(keys), maxSampledKeys)
	weight := c.pool.sampler.Draw(drawn)
	f.operands = len(keys)
	for i := range drawn {
		pick := i + rand.IntN(len(keys)-i)
		keys[i], keys[pick] = keys[pick], keys[i]
		if key := cmd.args[keys[i]]; len(key) <= hotkey.MaxKeyBytes {
			f.keys = append(f.keys, key...)
			f.samples = append(f.samples, hotkey.Sample{
				Key: f.keys[len(f.keys)-len(key):], Database: c.lane.database, Client: c.sampleLabel(), Write: mayWrite(cmd.spec),
				Weight: weight * float64(len(keys)) / float64(drawn), Bytes: len(cmd.encoded),
			})
		}
	}
}

// sampleLabel names the client's host, and the client if it has named itself.
func (c *client) sampleLabel() string {
	if c.label == "" || c.labelledAs != c.name {
		c.label, c.labelledAs = "local", c.name
		if address, ok := c.conn.RemoteAddr().(*net.TCPAddr); ok {
			c.label = address.IP.String()
		}
		if c.name != "" {
			c.label = c.name[:min(len(c.name), maxLabelBytes)] + "@" + c.label
		}
	}
	return c.label
}

func (r *request) finishFollowUp(reply []byte, latency time.Duration) {
	f, p := r.followUp, r.client.pool
	endWrites(f.written)
	if f.copied != nil {
		r.client.settleCopies(f.copied, reply)
		f.copied = nil
	}
	for _, id := range f.filled {
		p.fillLease(id)
	}
	for _, sample := range f.samples {
		sample.Bytes, sample.Whole = (sample.Bytes+len(reply))/f.operands, r.spec.SingleKey() || f.operands == 1 && r.spec.Group != "scripting"
		if !r.spec.Flags.Has(command.Blocking) {
			sample.Latency = latency
		}
		if len(reply) > 0 && resp.Kind(reply[0]) == resp.KindInt && tellsLength(r.spec.Name) {
			sample.Members, _ = resp.Header(reply)
		}
		p.home(sample.Key).sampler.Add(sample)
	}
	f.reset()
	f.samples, f.keys, r.followUp = f.samples[:0], f.keys[:0], nil
	if w := p.worker; len(w.freeFollowUps) < maxFreeFollowUps {
		w.freeFollowUps = append(w.freeFollowUps, f)
	}
}

func tellsLength(name string) bool {
	return name == "hlen" || name == "llen" || name == "xlen" || name == "scard" || name == "zcard" || strings.HasSuffix(name, "push")
}

// noteBig tells of a large request or reply that was not sampled, if its key is
// short enough to be in the excerpt.
func (r *request) noteBig(sizeBytes int) {
	c := r.client
	if !r.spec.SingleKey() || c.parser.Guest || c.pool.heat.mode() == hotkey.Off || !c.pool.sampler.WantsNote(sizeBytes) {
		return
	}
	lines := bytes.SplitN(r.excerpt[:r.excerptSize], []byte("\r\n"), 5) // count, length, name, length, key
	if len(lines) < 5 {
		return
	}
	if length, _ := resp.ParseInt(lines[3][1:]); length <= int64(len(lines[4])) {
		key := lines[4][:length]
		c.pool.home(key).sampler.Add(hotkey.Sample{Key: key, Database: c.lane.database, Bytes: sizeBytes, Whole: true})
	}
}
