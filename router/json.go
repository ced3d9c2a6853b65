package router

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// formatVersion rises with any change that an older reader would misread.
const formatVersion = 1

// document is a placement as JSON. It spells out the owners, so reading it does not
// depend on how they were chosen.
type document struct {
	Version   int             `json:"version"`
	Epoch     uint64          `json:"epoch"`
	Strategy  Strategy        `json:"strategy"`
	Hash      Hash            `json:"hash,omitempty"`
	HashTag   escaped         `json:"hash_tag,omitempty"`
	NumericID bool            `json:"numeric_id,omitempty"`
	Twemproxy bool            `json:"twemproxy,omitempty"`
	Shards    []shardDocument `json:"shards"`
	Routes    []routeDocument `json:"routes,omitempty"`
	// Partitions is the length of Owners, and of Bounds or the ring where they apply.
	Partitions int       `json:"partitions"`
	Bounds     []escaped `json:"bounds,omitempty"`
	// The ring has twemproxy's points for the shards of RingOf, and Points besides.
	RingOf []shardDocument `json:"ring_of,omitempty"`
	Points []uint32        `json:"points,omitempty"`
	// Owners is a run-length list of shard indexes: "0*3 1" is 0, 0, 0, 1.
	Owners string `json:"owners"`
}

type shardDocument struct {
	Name   string `json:"name"`
	Weight int    `json:"weight"`
}

type routeDocument struct {
	Prefix escaped `json:"prefix"`
	Shard  string  `json:"shard,omitempty"`
	Pool   string  `json:"pool,omitempty"`
}

// escaped carries any bytes through JSON, which would replace those that are not UTF-8.
type escaped string

func (e escaped) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(e))
	return quoted[1 : len(quoted)-1], nil
}

func (e *escaped) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(`"` + string(text) + `"`)
	if err != nil {
		return fmt.Errorf("bad escape in %q", text)
	}
	*e = escaped(plain)
	return nil
}

// MarshalJSON writes the whole placement in a versioned format.
func (p *Placement) MarshalJSON() ([]byte, error) {
	spec := p.spec
	d := document{
		Version: formatVersion, Epoch: p.epoch,
		Strategy: spec.Strategy, Hash: spec.Hash, HashTag: escaped(spec.HashTag), NumericID: spec.NumericID, Twemproxy: spec.Twemproxy,
		Partitions: len(p.owners), Points: p.ring.added, Owners: formatOwners(p.owners),
	}
	for _, shard := range spec.Shards {
		d.Shards = append(d.Shards, shardDocument(shard))
	}
	for _, shard := range p.ring.founders {
		d.RingOf = append(d.RingOf, shardDocument(shard))
	}
	for _, route := range spec.Routes {
		d.Routes = append(d.Routes, routeDocument{escaped(route.Prefix), route.Shard, route.Pool})
	}
	for _, interval := range spec.Ranges {
		d.Bounds = append(d.Bounds, escaped(interval.From))
	}
	return json.Marshal(d)
}

// UnmarshalJSON reads and validates what MarshalJSON wrote. It must not be called on
// a placement that is in use.
func (p *Placement) UnmarshalJSON(data []byte) error {
	read, err := readPlacement(data)
	if err != nil {
		return fmt.Errorf("placement: %w", err)
	}
	*p = *read
	return nil
}

func readPlacement(data []byte) (*Placement, error) {
	// The version comes first, since a later format may fail in any other way.
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, err
	}
	if header.Version != formatVersion {
		return nil, fmt.Errorf("format version %d, but this release reads version %d", header.Version, formatVersion)
	}
	var d document
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&d); err != nil {
		return nil, err
	}
	if err := d.validateSizes(); err != nil {
		return nil, err
	}
	owners, err := parseOwners(d.Owners, d.Partitions, len(d.Shards))
	if err != nil {
		return nil, err
	}
	p, err := newUnowned(d.spec(owners), d.Epoch)
	if err != nil {
		return nil, err
	}
	p.setOwners(owners)
	if d.Strategy == Ketama {
		p.ring, err = d.ring()
	}
	return p, err
}

func (d *document) ring() (r ring, err error) {
	if len(d.RingOf) > 0 {
		founders := Spec{Strategy: Ketama}
		for _, shard := range d.RingOf {
			founders.Shards = append(founders.Shards, Shard(shard))
		}
		if err := founders.validateShards(founders.shardIndexes()); err != nil {
			return r, fmt.Errorf("ring_of: %w", err)
		}
		r, _ = seedRing(founders.Shards, members(founders.Shards, nil))
	}
	if count := len(r.points) + len(d.Points); count != d.Partitions {
		return r, fmt.Errorf("points: there are %d, not %d", count, d.Partitions)
	}
	if len(d.Points) > 0 {
		r = r.with(d.Points)
	}
	return r, nil
}

func (d *document) validateSizes() error {
	bounds := 0
	if d.Strategy == Range {
		bounds = d.Partitions
	}
	switch {
	case d.Epoch < firstEpoch:
		return errors.New("epoch: missing")
	case d.Partitions < 1 || d.Partitions > maxPartitions:
		return fmt.Errorf("partitions: %d is not between 1 and %d", d.Partitions, maxPartitions)
	case len(d.Bounds) != bounds:
		return fmt.Errorf("bounds: there are %d, not %d", len(d.Bounds), bounds)
	case d.Strategy == Ketama && len(d.Points)+len(d.RingOf) == 0:
		return errors.New("points: missing")
	case d.Strategy != Ketama && len(d.Points)+len(d.RingOf) > 0:
		return fmt.Errorf("points: the %s strategy has no ring", d.Strategy)
	case !slices.IsSorted(d.Points):
		return errors.New("points: not in ascending order")
	}
	return nil
}

func (d *document) spec(owners []owner) Spec {
	spec := Spec{Strategy: d.Strategy, Hash: d.Hash, HashTag: string(d.HashTag), NumericID: d.NumericID, Twemproxy: d.Twemproxy}
	if d.Strategy == Slot || d.Strategy == Modulo || d.Strategy == Jump {
		spec.Partitions = d.Partitions
	}
	for _, shard := range d.Shards {
		spec.Shards = append(spec.Shards, Shard(shard))
	}
	for _, route := range d.Routes {
		spec.Routes = append(spec.Routes, Route{string(route.Prefix), route.Shard, route.Pool})
	}
	for i, bound := range d.Bounds {
		spec.Ranges = append(spec.Ranges, Interval{From: string(bound), Shard: d.Shards[owners[i]].Name})
	}
	return spec
}

func formatOwners(owners []owner) string {
	var runs []string
	for len(owners) > 0 {
		length := 1
		for length < len(owners) && owners[length] == owners[0] {
			length++
		}
		run := strconv.Itoa(int(owners[0]))
		if length > 1 {
			run += "*" + strconv.Itoa(length)
		}
		runs, owners = append(runs, run), owners[length:]
	}
	return strings.Join(runs, " ")
}

func parseOwners(text string, partitions, shardCount int) ([]owner, error) {
	var owners []owner
	for run := range strings.FieldsSeq(text) {
		shardText, lengthText, repeated := strings.Cut(run, "*")
		if !repeated {
			lengthText = "1"
		}
		shard, shardErr := strconv.Atoi(shardText)
		length, lengthErr := strconv.Atoi(lengthText)
		if shardErr != nil || lengthErr != nil || shard < 0 || shard >= shardCount || length < 1 {
			return nil, fmt.Errorf("owners: %q is not a run of one of the %d shards", run, shardCount)
		}
		if length > partitions-len(owners) {
			return nil, fmt.Errorf("owners: more than the %d partitions", partitions)
		}
		owners = appendRun(owners, owner(shard), length)
	}
	if len(owners) < partitions {
		return nil, fmt.Errorf("owners: only %d of the %d partitions", len(owners), partitions)
	}
	return owners, nil
}
