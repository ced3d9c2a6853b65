package pubsub

import (
	"slices"
	"time"

	"keyway/internal/eventloop"
)

const (
	// reportBytes is roughly the size of one report. The next is sent only once it has been confirmed,
	// so that no number of subscriptions can crowd out what else the connection carries.
	reportBytes = 64 << 10
	// countBytes is roughly what a count adds to a report, beyond its name.
	countBytes = 8
	// patience is how long a change of subscriptions waits for the peers to know of it.
	patience = 250 * time.Millisecond
)

// Count is how many subscribers a topic has at one proxy.
type Count struct {
	Kind        Kind
	Name        string
	Subscribers int
}

type topicName struct {
	kind Kind
	name string
}

// Peer is another proxy of the pool, for as long as one connection to it lasts. Each side reports its counts
// as they change, so PUBLISH has nobody to ask. It is safe for concurrent use.
type Peer struct {
	audience *Audience
	report   func([]Count)

	// The rest is under the audience's lock.
	counts map[topicName]int
	// changed are this proxy's topics that have yet to be reported, oldest first, and each once.
	changed   []topicName
	isChanged map[topicName]bool
	// sent and confirmed count the topics of all reports. They differ while one is under way, since sentAt.
	sent, confirmed int
	sentAt          time.Time
	waits           []wait
}

// wait ends once so many topics have been confirmed.
type wait struct {
	until int
	done  func()
}

// Connect starts to report to a peer, beginning with all the topics. report may not block.
func (a *Audience) Connect(report func([]Count)) *Peer {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	p := &Peer{audience: a, report: report, counts: map[topicName]int{}, isChanged: map[topicName]bool{}}
	for kind := range kinds {
		for name, t := range a.tallies[kind] {
			if t.own > 0 {
				p.note(topicName{kind, name})
			}
		}
	}
	a.peers = append(a.peers, p)
	p.sendNext()
	return p
}

func (p *Peer) note(topic topicName) {
	if !p.isChanged[topic] {
		p.isChanged[topic], p.changed = true, append(p.changed, topic)
	}
}

func (p *Peer) sendNext() {
	if p.sent > p.confirmed || len(p.changed) == 0 {
		return
	}
	var counts []Count
	for size := 0; size < reportBytes && len(p.changed) > 0; p.changed = p.changed[1:] {
		topic := p.changed[0]
		delete(p.isChanged, topic)
		counts = append(counts, Count{topic.kind, topic.name, p.audience.tallies[topic.kind][topic.name].own})
		size += len(topic.name) + countBytes
	}
	p.sent, p.sentAt = p.sent+len(counts), time.Now()
	p.report(counts)
}

// Take puts the peer's report in force. The caller then confirms it.
func (p *Peer) Take(counts []Count) {
	p.audience.mutex.Lock()
	defer p.audience.mutex.Unlock()
	for _, c := range counts {
		if c.Kind < kinds {
			p.set(topicName{c.Kind, c.Name}, c.Subscribers)
		}
	}
}

func (p *Peer) set(topic topicName, subscribers int) {
	p.audience.add(topic, tally{all: subscribers - p.counts[topic]})
	if p.counts[topic] = subscribers; subscribers == 0 {
		delete(p.counts, topic)
	}
}

// Confirmed says that the peer has taken the last report.
func (p *Peer) Confirmed() {
	p.audience.mutex.Lock()
	defer p.audience.mutex.Unlock()
	for p.confirmed = p.sent; len(p.waits) > 0 && p.waits[0].until <= p.confirmed; p.waits = p.waits[1:] {
		p.waits[0].done()
	}
	p.sendNext()
}

// Close takes the peer's subscribers out of the count. No other method may follow.
func (p *Peer) Close() {
	a := p.audience
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.peers = slices.DeleteFunc(a.peers, func(each *Peer) bool { return each == p })
	for topic := range p.counts {
		p.set(topic, 0)
	}
	for _, w := range p.waits {
		w.done()
	}
}

// afterReports has done called once for each peer that has yet to learn of some change, when it has, and returns
// their number. It leaves out a peer that is late already, so a frozen one delays only the first changes.
func (a *Audience) afterReports(done func()) (missing int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for _, p := range a.peers {
		if p.sent > p.confirmed && time.Since(p.sentAt) < patience {
			p.waits, missing = append(p.waits, wait{p.sent + len(p.changed), done}), missing+1
		}
	}
	return missing
}

// afterPeersKnow calls done on the loop, at once if it can. It lets a client that has its confirmation rely on the count at every proxy.
func (a *Audience) afterPeersKnow(loop *eventloop.Loop, done func()) {
	var timer *eventloop.Timer
	var missing int
	missing = a.afterReports(func() {
		loop.Post(func() {
			if missing--; missing == 0 && timer.Armed() {
				timer.Stop()
				done()
			}
		})
	})
	if missing == 0 {
		done()
		return
	}
	timer = loop.NewTimer(done)
	timer.Reset(patience)
}
