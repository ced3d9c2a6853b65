package state

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"keyway/conf"
)

// A record's version rises with any change that an older reader would misread, in the
// placement's own format too. A fleet upgrades one proxy at a time, so its record
// keeps the old version until every member can read the new one.
const (
	oldestFormat  = 3
	formatVersion = 4
)

const (
	maxRecordBytes = 256 << 20
	gzipMagic      = "\x1f\x8b"
)

// ErrMixedFleet refuses a change that some of the fleet's proxies could not read.
var ErrMixedFleet = errors.New("some of the pool's proxies run an older keyway; upgrade them first")

// Outdated reports whether the record is still in an older release's format.
func (r Record) Outdated() bool { return r.Version < formatVersion }

// Upgradable reports whether the record is outdated, and no member needs it to be.
func (v View) Upgradable() bool {
	return v.Outdated() && !slices.ContainsFunc(v.Members, func(member Member) bool { return member.Format < formatVersion })
}

// Mixed reports whether a proxy of an older release may be serving the pool.
func (v View) Mixed() bool {
	return v.Outdated() || slices.ContainsFunc(v.Members, func(member Member) bool { return member.Format < formatVersion })
}

// Upgrade is the change that brings a record to the present format.
func Upgrade(r *Record) error {
	if !r.Outdated() {
		return ErrUnchanged
	}
	r.Version = formatVersion
	return nil
}

// needsFormat4 reports whether the record uses any field that version 3 lacks.
func (r Record) needsFormat4() bool {
	return r.Identity != Identity{} || r.Promotions > 0 || r.Joins > 0 || r.Former != nil || r.namesRollback() || len(r.Decisions) > 0 ||
		len(r.Switches.Tuning) > 0 || r.Job != nil && (r.Job.WriteRefusal != "" || len(r.Job.Settings) > 0)
}

func parseRecord(data []byte, place string) (r Record, err error) {
	var header struct{ Version int }
	if err = json.Unmarshal(data, &header); err == nil && header.Version > formatVersion {
		return Record{}, fmt.Errorf("%s has format version %d, and this release reads up to %d; run the newer keyway that wrote it",
			place, header.Version, formatVersion)
	}
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&r)
	}
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return Record{}, fmt.Errorf("%s is corrupt (%w); move it aside, and the next start reads the state back from the shards", place, err)
	}
	if r.Addresses == nil {
		r.Addresses = map[string]string{}
	}
	return r, nil
}

func (r Record) validate() error {
	if r.Version < oldestFormat || r.Origin == "" || r.Placement == nil {
		return errors.New("the version, the origin or the placement is missing")
	}
	if job := r.Job; job != nil && job.Move != nil && job.Move.To == nil && job.Phase < Sweeping {
		return errors.New("the move has no placement to go to")
	}
	for name := range r.Groups {
		if r.Addresses[name] == "" {
			return fmt.Errorf("shard %q has replicas and no primary", name)
		}
	}
	for name := range r.Addresses {
		for _, address := range r.Servers(name) {
			if _, err := conf.ParseAddress(address); err != nil {
				return fmt.Errorf("an address of shard %q: %w", name, err)
			}
		}
	}
	return nil
}

// packers are reused, since a new one takes a megabyte and labels are written while clients are held.
var packers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Pack returns the record as compressed JSON.
func (r Record) Pack() ([]byte, error) {
	var packed bytes.Buffer
	packer := packers.Get().(*gzip.Writer)
	defer packers.Put(packer)
	packer.Reset(&packed)
	err := errors.Join(json.NewEncoder(packer).Encode(r), packer.Close())
	return packed.Bytes(), err
}

// Unpack reads a record's JSON, compressed or not. place says where it was found.
func Unpack(data []byte, place string) (Record, error) {
	if bytes.HasPrefix(data, []byte(gzipMagic)) {
		unpacker, err := gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(unpacker, maxRecordBytes))
		}
		if err != nil {
			return Record{}, fmt.Errorf("%s is corrupt: %w", place, err)
		}
	}
	return parseRecord(data, place)
}
