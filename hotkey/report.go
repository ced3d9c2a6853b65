package hotkey

import "time"

// Report describes a pool's hot keys as one proxy sees them.
type Report struct {
	Mode Mode `json:"mode"`
	// Unavailable says why the mode cannot relieve any key, if so.
	Unavailable string   `json:"unavailable,omitempty"`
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
	return []string{"reported", "split", "cached", "excluded", "unsupported", "over_budget", "refills_cost_more"}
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
