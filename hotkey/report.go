package hotkey

import (
	"cmp"
	"slices"
	"time"
)

// Report describes a pool's hot keys as one proxy sees them.
type Report struct {
	Mode Mode `json:"mode"`
	// Unavailable says why the mode cannot relieve any key's reads, and NotSplit why [Split] does what [Cache] does, if so.
	Unavailable string   `json:"unavailable,omitempty"`
	NotSplit    string   `json:"not_split,omitempty"`
	Hot         []Key    `json:"hot"`
	History     []Key    `json:"history"`
	Big         []BigKey `json:"big"`
}

// Key describes a key that is, or was, hot.
type Key struct {
	ID
	Shard string `json:"shard"`
	Load
	Causes   []Cause   `json:"causes"`
	Pinned   bool      `json:"pinned"`
	PeakRate float64   `json:"peak_requests_per_second"`
	Since    time.Time `json:"since,omitzero"`
	Until    time.Time `json:"until,omitzero"`

	Treatment Treatment `json:"treatment"`
	// Copies is how many are in use.
	Copies int `json:"copies"`
	// SizeBytes is the key's memory on its shard, if that has been asked.
	SizeBytes int `json:"size_bytes,omitempty"`
}

// Load is what a key asks of its pool.
type Load struct {
	Reads      float64 `json:"reads_per_second"`
	Writes     float64 `json:"writes_per_second"`
	ReadBytes  float64 `json:"read_bytes_per_second"`
	WriteBytes float64 `json:"write_bytes_per_second"`
	// Share is of the requests for its shard's keys, and ShardTime of each second.
	Share     float64  `json:"share_of_shard"`
	ShardTime float64  `json:"shard_time"`
	Clients   []Client `json:"clients"`
}

// Rate is the requests a second.
func (l Load) Rate() float64 { return l.Reads + l.Writes }

// Client is a host, with the name that its connection has given itself, and its
// share of a key's requests.
type Client struct {
	Name  string  `json:"name"`
	Share float64 `json:"share"`
}

// Cause is a threshold that makes a key hot.
type Cause uint8

// The causes, as in [Settings].
const (
	ByRate Cause = iota
	ByShare
	ByBandwidth
	ByShardTime
)

func causeNames() []string { return []string{"rate", "share", "bandwidth", "shard_time"} }

func (c Cause) String() string { return causeNames()[c] }

// MarshalText returns the name of the threshold's setting.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (c *Cause) UnmarshalText(text []byte) error { return parseName(c, causeNames(), text) }

// Treatment is what is done about a hot key, or why nothing is.
type Treatment uint8

const (
	// Reported is all that [Detect] does.
	Reported Treatment = iota
	// Copied is the treatment of [Split].
	Copied
	// Cached is that of [Cache].
	Cached
	// Combined keys have their writes sent several in one command.
	Combined
	// Excluded keys have a prefix in [Settings.Exclude].
	Excluded
	// Unsupported stands for [Report.Unavailable].
	Unsupported
	// OverBudget keys do not fit beside the hotter ones.
	OverBudget
	// NotWorthIt keys would cost more to refill than their copies save.
	NotWorthIt
)

func treatmentNames() []string {
	return []string{"reported", "split", "cached", "combined", "excluded", "unsupported", "over_budget", "refills_cost_more"}
}

// Treatments is the number of treatments.
const Treatments = NotWorthIt + 1

// Relieves reports whether reads are kept from the key's shard.
func (t Treatment) Relieves() bool { return t == Copied || t == Cached }

func (t Treatment) String() string { return treatmentNames()[t] }

// MarshalText returns the name that the admin API and the metrics use.
func (t Treatment) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (t *Treatment) UnmarshalText(text []byte) error { return parseName(t, treatmentNames(), text) }

const maxClientsShown = 4

// Merge sums the reports of a pool's proxies. It leaves Mode unset.
func Merge(reports []Report) Report {
	all := Report{Hot: []Key{}, History: []Key{}, Big: []BigKey{}}
	for _, report := range reports {
		all.Unavailable, all.NotSplit = cmp.Or(all.Unavailable, report.Unavailable), cmp.Or(all.NotSplit, report.NotSplit)
		all.Big = append(all.Big, report.Big...)
		for _, key := range report.Hot {
			if index := slices.IndexFunc(all.Hot, func(other Key) bool { return other.ID == key.ID }); index >= 0 {
				all.Hot[index] = sumOf(all.Hot[index], key)
			} else {
				all.Hot = append(all.Hot, key)
			}
		}
	}
	for _, episode := range episodesOf(reports) {
		if index := slices.IndexFunc(all.Hot, episode.goesOnAs); index >= 0 {
			all.Hot[index].Since = earliest(all.Hot[index].Since, episode.since)
		} else {
			all.History = append(all.History, episode.sum())
		}
	}
	slices.SortStableFunc(all.Hot, func(a, b Key) int { return cmp.Compare(b.Rate(), a.Rate()) })
	slices.SortStableFunc(all.History, func(a, b Key) int { return b.Until.Compare(a.Until) })
	slices.SortFunc(all.Big, BiggestFirst)
	seen := map[ID]bool{}
	all.Big = slices.DeleteFunc(all.Big, func(key BigKey) (again bool) {
		again, seen[key.ID] = seen[key.ID], true
		return again
	})
	return all
}

// sumOf joins two proxies' views of a key. The treatment is that of the busier.
func sumOf(a, b Key) Key {
	if a.Rate() < b.Rate() {
		a, b = b, a
	}
	weight := b.Rate() / max(a.Rate()+b.Rate(), 1)
	a.Since, a.Clients = earliest(a.Since, b.Since), slices.Clone(a.Clients) // A detector's history shares the list.
	for i := range a.Clients {
		a.Clients[i].Share *= 1 - weight
	}
	for _, client := range b.Clients {
		index := slices.IndexFunc(a.Clients, func(other Client) bool { return other.Name == client.Name })
		if index < 0 {
			index, a.Clients = len(a.Clients), append(a.Clients, Client{Name: client.Name})
		}
		a.Clients[index].Share += client.Share * weight
	}
	slices.SortFunc(a.Clients, func(a, b Client) int { return cmp.Compare(b.Share, a.Share) })
	a.Clients, a.Share = a.Clients[:min(len(a.Clients), maxClientsShown)], a.Share+(b.Share-a.Share)*weight
	a.Reads, a.ReadBytes = a.Reads+b.Reads, a.ReadBytes+b.ReadBytes
	a.Writes, a.WriteBytes = a.Writes+b.Writes, a.WriteBytes+b.WriteBytes
	a.ShardTime, a.PeakRate, a.Copies = a.ShardTime+b.ShardTime, a.PeakRate+b.PeakRate, a.Copies+b.Copies
	return a
}

// earliest ignores a zero time, which is that of a key that is only pinned.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
