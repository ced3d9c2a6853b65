package proxy

import (
	"time"

	"keyway/hotkey"
	"keyway/internal/command"
	"keyway/internal/resp"
)

const maxFreeFollowUps = 1024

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
	if r.followUp == nil {
		r.followUp = reuse(&r.client.pool.worker.freeFollowUps)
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
