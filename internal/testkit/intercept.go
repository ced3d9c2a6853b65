package testkit

import (
	"slices"
	"sync"
)

// Verdict is what a relay does with some requests that it has read.
type Verdict uint8

// The verdicts. What is withheld keeps back all that follows it in its direction, on that connection.
const (
	Pass Verdict = iota
	WithholdRequests
	WithholdReplies
)

type intercept struct {
	judge    func(greeting, requests []byte) Verdict
	released chan struct{}
}

// Intercept asks judge about the requests of every connection, as they are read, and shows it
// that connection's first bytes too. release ends that, and lets through what has been withheld,
// even if its sender has died meanwhile. judge is called from many goroutines.
func (r *Relay) Intercept(judge func(greeting, requests []byte) Verdict) (release func()) {
	own := &intercept{judge, make(chan struct{})}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.intercepts = append(r.intercepts, own)
	release = sync.OnceFunc(func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.intercepts = slices.DeleteFunc(slices.Clone(r.intercepts), func(other *intercept) bool { return other == own })
		close(own.released)
	})
	r.t.Cleanup(release)
	return release
}

// inspect returns once the requests may pass.
func (r *Relay) inspect(s *session, requests []byte) bool {
	r.mutex.Lock()
	intercepts, greeting := r.intercepts, s.greeting
	r.mutex.Unlock()
	for _, each := range intercepts {
		switch each.judge(greeting, requests) {
		case WithholdRequests:
			<-each.released
		case WithholdReplies:
			s.muted.Store(each)
		}
	}
	return true
}

func (s *session) awaitUnmuted([]byte) bool {
	if by := s.muted.Load(); by != nil {
		<-by.released
	}
	return true
}
