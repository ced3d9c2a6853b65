package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/router"
)

// ExportForm is what a placement is written out as.
type ExportForm string

// The forms of an [Export].
const (
	ExportState     ExportForm = "state"
	ExportConfig    ExportForm = "config"
	ExportTwemproxy ExportForm = "twemproxy"
)

// Export is a pool's placement as the text of a file.
type Export struct {
	Pool  string `json:"pool"`
	Epoch uint64 `json:"epoch"`
	Text  string `json:"text"`
	// Notes say what the text leaves out.
	Notes []string `json:"notes,omitempty"`
}

// NewExport writes out a record. pool must have the shards and routing of its placement.
func NewExport(pool conf.Pool, record state.Record, form ExportForm) (Export, error) {
	export := Export{Pool: pool.Name, Epoch: record.Placement.Epoch()}
	var err error
	switch {
	case record.Job != nil && record.Job.Move != nil:
		err = errors.New("keys are moving; wait for that to end, or run `keyway abort`")
	case form == ExportTwemproxy:
		export.Text, err = conf.FormatTwemproxy(pool, record.Placement)
		if pool.IsProtected() && pool.IsExposed() {
			export.Notes = []string{"twemproxy has no protected mode: without redis_auth, any client that can reach it has full access"}
		}
	case form != ExportState && form != ExportConfig:
		return Export{}, fmt.Errorf("--as %q is not one of %s, %s, %s", form, ExportState, ExportConfig, ExportTwemproxy)
	case pool.Twemproxy:
		err = errors.New("its twemproxy file is its whole state; `keyway adopt` turns that into a config")
	case form == ExportState:
		export.Text, err = formatState(record)
	default:
		export.Text, err = conf.FormatNative(pool)
		export.Notes = configNotes(record.Placement)
	}
	if err != nil {
		return Export{}, fmt.Errorf("pool %q cannot be exported as %s: %w", pool.Name, form, err)
	}
	return export, nil
}

func formatState(record state.Record) (string, error) {
	record.Job, record.Outcomes = nil, nil // Whoever recovers from this has no job to finish.
	text, err := json.MarshalIndent(record, "", "  ")
	return string(text) + "\n", err
}

func configNotes(placement *router.Placement) []string {
	notes := []string{"only the pool's connection and security settings, routing and servers are written; keep the rest of your config"}
	if seeded, err := router.New(placement.Spec()); err != nil || len(router.Compare(placement, seeded, nil).Sources()) > 0 {
		notes = append(notes, "a config does not say which shard owns which partition; to recover lost state you need plain `keyway export`")
	}
	return notes
}

// Export writes out the newest record, with no password, since the admin token does not stand for those.
func (p *Pool) Export(ctx context.Context, form ExportForm) (Export, error) {
	config, record, err := p.newest(ctx)
	if err != nil {
		return Export{}, err
	}
	config, secret := config.WithoutPasswords()
	export, err := NewExport(config, record, form)
	if secret && form != ExportState {
		export.Notes = append(export.Notes, "passwords are left out; export with --config to include them")
	}
	return export, err
}

// newest is [Pool.Served] after a look at the store. With etcd away, the record being served is the one most worth having.
func (p *Pool) newest(ctx context.Context) (config conf.Pool, record state.Record, err error) {
	if p.settings().IsCluster() {
		return config, record, ErrCluster
	}
	if p.View().Outage == nil {
		err = p.Sync(ctx)
	}
	config, record = p.Served()
	return config, record, err
}
