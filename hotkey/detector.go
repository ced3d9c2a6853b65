package hotkey

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// MaxHotKeys bounds a pool's hot keys, and apart from them its pinned ones.
	MaxHotKeys = 256
	maxHistory = 256

	// horizon is the time over which a count fades to 1/e.
	horizon = time.Second
	// minSamples keeps chance from promoting a key.
	minSamples = 8
	// timedSamples must all be slow for a key to count as slow.
	timedSamples = 12
	// A key with crowdSize others within a factor of two, or above it, is not what unbalances a pool.
	crowdSize = 64
	// chanceDeviations is how many standard deviations of its count a key may owe to chance.
	chanceDeviations = 2.5
	// warmFraction is the part of a threshold that keeps a hot key from cooling.
	warmFraction = 0.5
)

// Detector turns samples into the list of a pool's hot keys.
type Detector struct {
	settings Settings
	sketch   sketch
	shards   []shardCount
	// seconds is the time that the counts cover, faded like them.
	seconds float64
	updated time.Time

	hot     map[ID]*heated
	history []Key // oldest first
	big     bigKeys
}

type heated struct {
	Key
	lastWarm time.Time
}

// shardCount counts the requests for a shard's own keys, wherever they were served.
type shardCount struct {
	requests float64
	latencies
}

// NewDetector returns a detector that has seen nothing before now.
func NewDetector(settings Settings, now time.Time) *Detector {
	return &Detector{settings: settings.WithDefaults(), updated: now, hot: map[ID]*heated{}}
}

// Update takes the samples since the last call, each with its key's shard, and
// returns the keys that have turned hot and those that have cooled.
func (d *Detector) Update(now time.Time, samples iter.Seq2[*Sample, int]) (promoted, cooled []Key) {
	elapsed := now.Sub(d.updated)
	factor := math.Exp(-float64(elapsed) / float64(horizon))
	d.updated, d.seconds = now, d.seconds*factor+elapsed.Seconds()
	d.sketch.decay(factor)
	for i := range d.shards {
		d.shards[i].requests *= factor
		d.shards[i].fade(factor)
	}
	for sample, shard := range samples {
		d.count(sample, shard, now)
	}
	for slot := range d.sketch.all() {
		d.estimateService(slot)
	}
	cooled = d.demote(now)
	return d.promote(now), cooled
}

func (d *Detector) count(sample *Sample, shard int, now time.Time) {
	if sample.Whole && (sample.Bytes > d.settings.BigBytes || sample.Members > d.settings.BigMembers) {
		d.big.note(sample, now)
	}
	if sample.Weight == 0 {
		return
	}
	if missing := shard + 1 - len(d.shards); missing > 0 {
		d.shards = append(d.shards, make([]shardCount, missing)...)
	}
	d.sketch.count(sample, shard)
	d.shards[shard].requests += sample.Weight
	d.shards[shard].add(sample.Latency)
}

// estimateService takes what even the fastest of a key's last requests needed beyond
// the average for its shard's other keys, which leaves out the network and the queue.
func (d *Detector) estimateService(s *slot) {
	if s.timed < timedSamples {
		return
	}
	var others time.Duration
	if shard := d.shards[s.shard].latencies; shard.count-s.count >= 1 {
		others = time.Duration((shard.sum - s.sum) / (shard.count - s.count))
	}
	if s.service = s.fastest - others; s.service < others/2 {
		s.service = 0
	}
	s.fastest, s.timed = 0, 0
}

// level is how far a key has come towards one threshold, which is at 1.
func (d *Detector) level(s *slot, cause Cause) float64 {
	rate := s.requests() / d.seconds
	switch cause {
	case ByRate:
		return rate / float64(d.settings.Rate)
	case ByShare:
		return min(s.requests()/d.shards[s.shard].requests/d.settings.Share, rate/float64(d.settings.MinRate))
	case ByBandwidth:
		return (s.readBytes + s.writeBytes) / d.seconds / float64(d.settings.BytesPerSecond)
	default:
		return rate * s.service.Seconds() / d.settings.ShardTime
	}
}

// causes lists the thresholds of which a key has reached a fraction, and stands out by.
func (d *Detector) causes(s *slot, fraction float64) (causes []Cause) {
	if s.samples < minSamples*fraction {
		return nil
	}
	for cause := ByRate; cause <= ByShardTime; cause++ {
		if d.level(s, cause) >= fraction && !d.inCrowd(s, cause, int(crowdSize/fraction)) {
			causes = append(causes, cause)
		}
	}
	return causes
}

func (d *Detector) inCrowd(s *slot, cause Cause, size int) bool {
	if cause == ByShare {
		cause = ByRate
	}
	level := d.level(s, cause)
	// The fewer the samples, the further chance may have lifted it above its peers.
	lowest := level * min(0.5, 1-chanceDeviations/math.Sqrt(s.samples))
	var near, above int
	for other := range d.sketch.all() {
		theirs := d.level(other, cause)
		if theirs > max(lowest, 0) && theirs <= level*2 {
			near++
		}
		if theirs > level {
			above++
		}
		if max(near, above) == size {
			return true
		}
	}
	return false
}

func (d *Detector) promote(now time.Time) (promoted []Key) {
	for slot := range d.sketch.all() {
		if slot.samples < minSamples || d.hot[slot.id()] != nil {
			continue
		}
		if causes := d.causes(slot, 1); causes != nil {
			key := d.describe(slot.id())
			key.Causes, key.Since, key.PeakRate = causes, now, key.Rate()
			promoted = append(promoted, key)
		}
	}
	slices.SortFunc(promoted, busiestFirst)
	promoted = promoted[:min(len(promoted), MaxHotKeys-len(d.hot))]
	for _, key := range promoted {
		d.hot[key.ID] = &heated{key, now}
	}
	return promoted
}

func (d *Detector) demote(now time.Time) (cooled []Key) {
	for id, key := range d.hot {
		if slot := d.sketch.find([]byte(id.Name), id.Database); slot != nil {
			if causes := d.causes(slot, warmFraction); causes != nil {
				key.lastWarm = now
				if causes = d.causes(slot, 1); causes != nil {
					key.Causes = causes
				}
			}
		}
		if present := d.describe(id); present.Rate() >= key.PeakRate {
			key.Load, key.PeakRate = present.Load, present.Rate()
		}
		if now.Sub(key.lastWarm) >= d.settings.CoolAfter {
			key.Until = now
			cooled = append(cooled, key.Key)
			delete(d.hot, id)
		}
	}
	d.history = append(d.history, cooled...)
	d.history = slices.Delete(d.history, 0, max(len(d.history)-maxHistory, 0))
	return cooled
}

func (d *Detector) describe(id ID) Key {
	s := d.sketch.find([]byte(id.Name), id.Database)
	if s == nil {
		return Key{ID: id}
	}
	load := Load{
		Reads: s.reads / d.seconds, ReadBytes: s.readBytes / d.seconds,
		Writes: s.writes / d.seconds, WriteBytes: s.writeBytes / d.seconds,
		Share:     s.requests() / d.shards[s.shard].requests,
		ShardTime: s.requests() / d.seconds * s.service.Seconds(),
	}
	for _, client := range s.clients {
		if client.weight > 0 {
			load.Clients = append(load.Clients, Client{client.name, client.weight / s.requests()})
		}
	}
	slices.SortFunc(load.Clients, func(a, b Client) int { return cmp.Compare(b.Share, a.Share) })
	return Key{ID: id, Load: load}
}

// Hot returns the hot keys and the pinned ones with their present load, the busiest first.
func (d *Detector) Hot(pinned []ID) []Key {
	keys := make(map[ID]Key, len(d.hot))
	for id, hot := range d.hot {
		key := hot.Key
		key.Load = d.describe(id).Load
		keys[id] = key
	}
	for _, id := range pinned {
		key, hot := keys[id]
		if !hot {
			key = d.describe(id)
		}
		key.Pinned = true
		keys[id] = key
	}
	return slices.SortedFunc(maps.Values(keys), busiestFirst)
}

// History returns the keys that have cooled, the latest first, with their load at its peak.
func (d *Detector) History() []Key {
	history := slices.Clone(d.history)
	slices.Reverse(history)
	return history
}

// Big returns the biggest keys that the samples have shown, the biggest first.
func (d *Detector) Big() []BigKey { return d.big.sorted() }

// Frequency ranks a key by its requests a second: at its peak if it is or was
// lately hot, and otherwise at present.
func (d *Detector) Frequency(id ID) float64 {
	if key := d.hot[id]; key != nil {
		return key.PeakRate
	}
	frequency := d.describe(id).Rate()
	for _, key := range d.history {
		if key.ID == id {
			frequency = max(frequency, key.PeakRate)
		}
	}
	return frequency
}

func busiestFirst(a, b Key) int {
	return cmp.Or(cmp.Compare(b.Rate(), a.Rate()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Database, b.Database))
}
