package claimant

import (
	"bytes"
	"encoding/binary"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"keyway/internal/control/state"
	"keyway/proxy"
)

var (
	joining     = standing{enrolled: true}
	serving     = standing{enrolled: true, joined: true}
	holding     = standing{enrolled: true, joined: true, holding: true}
	withoutEtcd = standing{enrolled: true, joined: true, away: true}
	guest       = standing{away: true}
	alone       = standing{alone: true, joined: true}
)

// trait makes another claimant differ from one that is listed later, has its lease, and has not been met.
type trait func(*other)

func connected(o *other) { o.met, o.Peer = true, proxy.Peer{Connected: true, Synced: true} }
func earlier(o *other)   { o.earlier = true }
func unleased(o *other)  { o.leased = false }
func unreached(o *other) { o.unreached = true }
func absent(o *other)    { o.absent = true }
func asking(o *other)    { o.asks = true }
func waiving(o *other)   { o.waives = true }
func local(o *other)     { o.local = true }
func evicted(o *other)   { o.Evicted = true }

func silent(silence time.Duration) trait {
	return func(o *other) { o.met, o.Peer = true, proxy.Peer{Synced: true, Silence: silence} }
}

func otherWith(traits []trait) other {
	o := other{Claimant: state.Claimant{Name: "other/1", Admin: "other:1"}, listed: true, leased: true}
	for _, each := range traits {
		each(&o)
	}
	return o
}

func TestWhoIsTakenForDead(t *testing.T) {
	for name, c := range map[string]struct {
		self   standing
		traits []trait
		want   fate
	}{
		"a short silence":                        {serving, []trait{silent(maxSilence - 1)}, alive},
		"a long silence":                         {serving, []trait{silent(maxSilence)}, accused},
		"a short silence without a lease":        {serving, []trait{silent(maxUnleasedSilence), unleased}, accused},
		"heard without a lease":                  {serving, []trait{connected, unleased}, alive},
		"heard without a lease, during a hold":   {holding, []trait{connected, unleased}, accused},
		"never reached":                          {joining, []trait{earlier, unreached}, alive},
		"never reached, and without a lease":     {joining, []trait{earlier, unreached, unleased}, accused},
		"not yet dialled, and without a lease":   {joining, []trait{earlier, unleased}, alive},
		"evicted, though heard":                  {serving, []trait{connected, evicted}, dead},
		"a long silence while etcd is away":      {withoutEtcd, []trait{silent(maxSilence), unleased}, suspected},
		"the same, and gone from the shards":     {withoutEtcd, []trait{silent(maxSilence), absent}, dead},
		"gone from the shards, but heard again":  {withoutEtcd, []trait{connected, absent}, alive},
		"never reached by a guest":               {guest, []trait{earlier, unreached, unleased}, alive},
		"an upgrade's process that has hung up":  {serving, []trait{silent(0), local}, dead},
		"an upgrade's process that is starting":  {alone, []trait{local}, alive},
		"a long silence without any etcd to ask": {alone, []trait{silent(maxSilence)}, dead},
		"a goodbye":                              {serving, []trait{silent(maxSilence), func(o *other) { o.Left = true }}, left},
	} {
		if got := c.self.fateOf(otherWith(c.traits)); got != c.want {
			t.Errorf("%s: got fate %d, want %d", name, got, c.want)
		}
	}
}

func TestWhoIsDialledAndWaitedFor(t *testing.T) {
	type steps struct{ dials, awaits, asks, apart, defers bool }
	for name, c := range map[string]struct {
		self   standing
		traits []trait
		want   steps
	}{
		"before enrolling":                 {standing{}, []trait{earlier}, steps{awaits: true}},
		"an earlier one":                   {joining, []trait{earlier}, steps{dials: true, awaits: true}},
		"an earlier one that has synced":   {joining, []trait{earlier, connected}, steps{}},
		"an earlier one out of reach":      {joining, []trait{earlier, unreached}, steps{dials: true, awaits: true, asks: true}},
		"an earlier one that has given in": {joining, []trait{earlier, unreached, waiving}, steps{dials: true, asks: true, apart: true, defers: true}},
		"an earlier one that is evicted":   {joining, []trait{earlier, evicted}, steps{}},
		"a later one":                      {serving, nil, steps{}},
		"a later one that asks":            {serving, []trait{asking}, steps{dials: true}},
		"a later one that asks in vain":    {serving, []trait{asking, unreached}, steps{dials: true, apart: true}},
		"a peer that has hung up":          {serving, []trait{silent(0)}, steps{dials: true}},
		"a guest's former peer":            {guest, []trait{earlier}, steps{dials: true, awaits: true}},
		"the same, out of reach":           {guest, []trait{earlier, unreached}, steps{dials: true, asks: true, apart: true}},
		"a predecessor":                    {standing{alone: true}, []trait{local}, steps{awaits: true}},
	} {
		p := decide(c.self, []other{otherWith(c.traits)})
		if got := (steps{len(p.dial) > 0, len(p.awaited) > 0, len(p.unreached) > 0, len(p.apart) > 0, p.defers}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// A claimant that serves beside an earlier one has heard its claims, or else makes none itself.
func TestNoCombinationLetsAClaimantOverlookAnEarlierOne(t *testing.T) {
	all := []trait{connected, unleased, unreached, absent, asking, waiving, local, silent(0), silent(maxSilence), func(o *other) { o.Synced = false }}
	for _, self := range []standing{joining, serving, holding, withoutEtcd, guest} {
		for chosen := range 1 << len(all) {
			traits := []trait{earlier}
			for i, each := range all {
				if chosen>>i&1 == 1 {
					traits = append(traits, each)
				}
			}
			o := otherWith(traits)
			p := decide(self, []other{o})
			if waits := !self.joined && len(p.awaited) > 0; !o.Synced && !waits && len(p.apart) == 0 && !slices.Contains(p.fates[dead], o.Name) {
				t.Fatalf("%+v overlooks %+v", self, o)
			}
			if len(p.fates[accused]) > 0 && self.away {
				t.Fatalf("%+v accuses %+v without etcd", self, o)
			}
		}
	}
}

func receiveHello(send func(net.Conn)) (hello, error) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	go func() {
		defer theirs.Close()
		send(theirs)
	}()
	return readHello(ours)
}

func TestAGreetingArrivesWholeOrIsRefused(t *testing.T) {
	sent := hello{Protocol: 1, From: state.Claimant{Name: "a/2", Admin: "a:1"}, To: "b/1", Former: []string{"a/1"}}
	if got, err := receiveHello(func(conn net.Conn) { _ = sent.write(conn) }); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, with error %v", got, err)
	}
	long := append(bytes.Repeat([]byte(" "), maxHelloBytes), "{}"...)
	for name, stream := range map[string][]byte{
		"cut short": append(binary.BigEndian.AppendUint32(nil, 100), `{"protocol":1`...),
		"too long":  append(binary.BigEndian.AppendUint32(nil, uint32(len(long))), long...),
		"HTTP":      []byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		if got, err := receiveHello(func(conn net.Conn) { _, _ = conn.Write(stream) }); err == nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
