package hotkey_test

import (
	"encoding/json"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/hotkey"
)

const tick = 250 * time.Millisecond

// simulation runs traffic through a sampler and a detector, on a clock of its own.
type simulation struct {
	random   *rand.Rand
	sampler  hotkey.Sampler
	detector *hotkey.Detector
	now      time.Time
	promoted []hotkey.Key
}

func simulate() *simulation {
	start := time.Unix(1, 0)
	return &simulation{
		random: rand.New(rand.NewPCG(1, 2)), sampler: hotkey.NewSampler(rand.NewPCG(3, 4)),
		detector: hotkey.NewDetector(hotkey.Settings{Mode: hotkey.Split}, start), now: start,
	}
}

func (s *simulation) run(span time.Duration, perSecond int, next func() hotkey.Sample) {
	for range span / tick {
		for range perSecond / int(time.Second/tick) {
			if s.sampler.Due() {
				sample := next()
				sample.Weight = s.sampler.Draw(1)
				s.sampler.Add(sample)
			}
		}
		s.now = s.now.Add(tick)
		samples := s.sampler.Take(tick)
		promoted, _ := s.detector.Update(s.now, func(yield func(*hotkey.Sample, int) bool) {
			for i := range samples {
				if !yield(&samples[i], int(crc32.ChecksumIEEE(samples[i].Key)%4)) {
					return
				}
			}
		})
		s.promoted = append(s.promoted, promoted...)
	}
}

func (s *simulation) read(number int) hotkey.Sample {
	latency := 200*time.Microsecond + time.Duration(s.random.ExpFloat64()*float64(time.Millisecond))
	return hotkey.Sample{Key: []byte(strconv.Itoa(number)), Bytes: 100, Latency: latency, Client: "many", Whole: true}
}

func TestTheTopTwentyOfZipfTrafficAreFound(t *testing.T) {
	cumulative, sum := make([]float64, 1_000_000), 0.0
	for rank := range cumulative {
		sum += math.Pow(float64(rank+1), -0.99)
		cumulative[rank] = sum
	}
	for _, perSecond := range []int{50_000, 1_000_000} {
		s := simulate()
		s.run(3*time.Second, perSecond, func() hotkey.Sample {
			rank, _ := slices.BinarySearch(cumulative, s.random.Float64()*sum)
			return s.read(rank)
		})
		hot := s.detector.Hot(nil)
		for rank := range 20 {
			if !slices.ContainsFunc(hot, func(key hotkey.Key) bool { return string(key.Name) == strconv.Itoa(rank) }) {
				t.Errorf("at %d a second, rank %d is not among the %d hot keys", perSecond, rank, len(hot))
			}
		}
		if want := float64(perSecond) / sum; len(hot) > 100 || math.Abs(hot[0].Reads/want-1) > 0.15 {
			t.Errorf("%d keys are hot, the first with %.0f reads a second instead of %.0f", len(hot), hot[0].Reads, want)
		}
	}
}

func TestUniformTrafficPromotesNothing(t *testing.T) {
	for _, keys := range []int{100, 500, 2000, 10_000, 1_000_000} {
		for _, perSecond := range []int{2000, 60_000, 1_000_000} {
			s := simulate()
			s.run(5*time.Second, perSecond, func() hotkey.Sample { return s.read(s.random.IntN(keys)) })
			if len(s.promoted) > 0 {
				t.Errorf("of %d keys at %d a second, %d were promoted, such as %+v", keys, perSecond, len(s.promoted), s.promoted[0])
			}
		}
	}
}

func TestRequestsOfManyKeysYieldNoMoreSamples(t *testing.T) {
	const requestsPerTick, wantedPerTick = 20_000, 2000
	for _, keys := range []int{1, 8} {
		sampler, samples, total := hotkey.NewSampler(rand.NewPCG(1, 2)), 0, 0.0
		for range 4 {
			samples, total = 0, 0
			for range requestsPerTick {
				if sampler.Due() {
					samples, total = samples+keys, total+sampler.Draw(keys)
				}
			}
			sampler.Take(tick)
		}
		if math.Abs(float64(samples)/wantedPerTick-1) > 0.2 || math.Abs(total/requestsPerTick-1) > 0.2 {
			t.Errorf("with %d keys in a request, %d samples stand for %.0f requests", keys, samples, total)
		}
	}
}

// Samples are added when their replies come, which after a stall is all at once,
// and to the pool that holds their keys, which need not be the one that drew them.
func TestAFloodOfSamplesKeepsItsWeightAndLeavesThePeriodAlone(t *testing.T) {
	const flood = 200_000
	sampler := hotkey.NewSampler(rand.NewPCG(1, 2))
	for range flood {
		sampler.Add(hotkey.Sample{Key: []byte("k"), Weight: 1})
	}
	if weight := sampler.Draw(1); weight != 1 {
		t.Errorf("the next request stands for %v", weight)
	}
	var total float64
	for _, sample := range sampler.Take(tick) {
		total += sample.Weight
	}
	if math.Abs(total/flood-1) > 0.1 {
		t.Errorf("%d samples weigh %.0f", flood, total)
	}
}

func TestEachMeasureFindsItsKeyWhichThenCoolsIntoTheHistory(t *testing.T) {
	s := simulate()
	background := func() hotkey.Sample { return s.read(s.random.IntN(1_000_000)) }
	s.run(3*time.Second, 16_000, func() hotkey.Sample {
		sample := background()
		switch draw := s.random.IntN(16_000); {
		case draw < 40:
			sample.Key, sample.Bytes = []byte("heavy"), 1<<20
		case draw < 80:
			sample.Key, sample.Latency = []byte("slow"), sample.Latency+20*time.Millisecond
		case draw < 500:
			sample.Key, sample.Write, sample.Client = []byte("counter"), true, "worker"
		case draw < 8000:
			sample.Key = []byte("star")
		}
		return sample
	})
	want := map[hotkey.Name]hotkey.Cause{"heavy": hotkey.ByBandwidth, "slow": hotkey.ByShardTime, "counter": hotkey.ByShare, "star": hotkey.ByRate}
	hot := s.detector.Hot(nil)
	for _, key := range hot {
		if key.Causes[0] != want[key.Name] || (key.Name == "counter") != (key.Writes > 0 && key.Reads == 0 && key.Clients[0].Name == "worker") {
			t.Errorf("got %+v", key)
		}
	}
	if big := s.detector.Big(); len(hot) != len(want) || len(big) != 1 || big[0].Name != "heavy" {
		t.Errorf("hot: %+v\nbig: %+v", hot, big)
	}
	s.run(2*time.Second, 16_000, background)
	if len(s.detector.History()) > 0 {
		t.Error("a key cooled in a short lull")
	}
	s.run(15*time.Second, 16_000, background)
	if history := s.detector.History(); len(s.detector.Hot(nil)) > 0 || len(history) != len(want) || history[0].Name != "star" || history[0].Reads < 7000 {
		t.Errorf("the history is %+v", history)
	}
}

func TestTheJudgeWeighsRefillsAgainstReadsAndKeepsTheBudget(t *testing.T) {
	candidate := func(reads, changes float64, sizeBytes, replyBytes int) hotkey.Candidate {
		load := hotkey.Load{Reads: reads, ReadBytes: reads * float64(replyBytes)}
		return hotkey.Candidate{Key: hotkey.Key{Load: load, SizeBytes: sizeBytes}, Changes: changes}
	}
	judge := hotkey.NewJudge(hotkey.Settings{Mode: hotkey.Split}, 4)
	for i, c := range []struct {
		hotkey.Candidate
		want hotkey.Treatment
	}{
		{candidate(20_000, 100, 100, 100), hotkey.Copied},
		{candidate(1000, 500, 100, 100), hotkey.NotWorthIt},
		{candidate(50, 1, 1<<20, 1<<20), hotkey.Copied},
		{candidate(5000, 0, 5<<20, 2000), hotkey.Copied},
		{candidate(5000, 20, 5<<20, 2000), hotkey.NotWorthIt},
		{candidate(50_000, 0, 20<<20, 100), hotkey.Copied},
		{candidate(50_000, 0, 20<<20, 100), hotkey.OverBudget},
	} {
		if got := judge.Treat(c.Candidate); got != c.want {
			t.Errorf("case %d: got %v, want %v", i, got, c.want)
		}
	}
}

func TestAVersionHoldsUntilAWriteBeginsOrItsKeyExpires(t *testing.T) {
	var gate hotkey.Gate
	stamp, _ := gate.Stamp()
	version := hotkey.NewVersion(stamp, 0, time.Minute, 1).ExpiringAt(time.Second)
	if !version.Holds(&gate, 0) || version.Holds(&gate, time.Second) {
		t.Error("the version ignores its key's deadline")
	}
	gate.BeginWrite()
	_, quietDuring := gate.Stamp()
	gate.EndWrite()
	if _, quietAfter := gate.Stamp(); quietDuring || !quietAfter || version.Holds(&gate, 0) {
		t.Errorf("quiet during a write: %v, after it: %v", quietDuring, quietAfter)
	}
}

func TestAMissThatTheHoldersWriteOvertookIsReadAgain(t *testing.T) {
	var leases hotkey.Leases
	id, woken := hotkey.ID{Name: "page"}, 0
	expect := func(want hotkey.Miss, client int64, sentAt, now time.Duration) {
		t.Helper()
		if got := leases.Missed(id, hotkey.Reader{Client: client, SentAt: sentAt, Wake: func() { woken++ }}, now, 100); got != want {
			t.Errorf("client %d at %d: got %v, want %v", client, now, got, want)
		}
	}
	expect(hotkey.Answer, 1, 1, 2)
	expect(hotkey.Wait, 2, 1, 3)
	leases.Fill(id, 10)
	expect(hotkey.Reread, 3, 5, 11)
	expect(hotkey.Answer, 3, 12, 13) // It has been deleted since.
	expect(hotkey.Answer, 4, 113, 114)
	if woken != 1 {
		t.Errorf("%d waiters were woken", woken)
	}
}

func TestALongLeaseDoesNotKeepEndedOnesInItsPlace(t *testing.T) {
	var leases hotkey.Leases
	now := time.Second
	missed := func(name string, client int64, term time.Duration) hotkey.Miss {
		return leases.Missed(hotkey.ID{Name: hotkey.Name(name)}, hotkey.Reader{Client: client, SentAt: now}, now, term)
	}
	missed("report", 1, time.Hour)
	for page := range 70_000 {
		now += time.Millisecond
		missed(strconv.Itoa(page), 1, time.Second)
	}
	if page, report := missed("69999", 2, time.Second), missed("report", 2, time.Hour); page != hotkey.Wait || report != hotkey.Wait {
		t.Errorf("the second readers got %v and %v", page, report)
	}
}

func TestABinaryNameIsShownEscapedAndReadBack(t *testing.T) {
	id := hotkey.ID{Name: "é\x00\xff\x1b[2J\\\"\n"}
	encoded, err := json.Marshal(id)
	var decoded hotkey.ID
	if err != nil || json.Unmarshal(encoded, &decoded) != nil || decoded != id {
		t.Errorf("%s was read back as %q, %v", encoded, decoded.Name, err)
	}
	if shown := id.Name.String(); !strings.HasPrefix(shown, `é\x00\xff\x1b[2J`) {
		t.Errorf("it is shown as %s", shown)
	}
}

func TestAnIdleSamplerKeepsNoRoomFromABurst(t *testing.T) {
	sampler := hotkey.NewSampler(rand.NewPCG(1, 0))
	for range 2 {
		for range 3000 {
			sampler.Add(hotkey.Sample{Key: []byte("key"), Weight: 1})
		}
		sampler.Take(time.Second)
	}
	sampler.Take(time.Second)
	for range 2 {
		if room := cap(sampler.Take(time.Second)); room > 0 {
			t.Errorf("it keeps room for %d samples", room)
		}
	}
}
