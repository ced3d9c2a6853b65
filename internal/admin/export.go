package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/router"
)

const exportPath = "/api/v1/export"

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

type exportRequest struct {
	Pool string     `json:"pool"`
	Form ExportForm `json:"as"`
}

func (s *Service) export(ctx context.Context, request exportRequest) (Export, error) {
	pool, record, err := s.present(ctx, request.Pool)
	if err != nil {
		return Export{}, err
	}
	pool, secret := pool.WithoutPasswords() // Anyone who reaches the admin address may ask.
	export, err := NewExport(pool, record, request.Form)
	if secret && request.Form != ExportState {
		export.Notes = append(export.Notes, "passwords are left out; export with --config to include them")
	}
	return export, err
}

// present returns a pool's newest record, and its settings with that record's shards.
func (s *Service) present(ctx context.Context, name string) (conf.Pool, state.Record, error) {
	pool, err := s.Control.Pool(name)
	if err == nil && pool.Config().IsCluster() {
		err = control.ErrCluster
	}
	if err != nil {
		return conf.Pool{}, state.Record{}, err
	}
	// With etcd away, the record being served is the one most worth having.
	if pool.View().Outage == nil {
		err = pool.Sync(ctx)
	}
	config, record := pool.Served()
	return config, record, err
}

// Export asks for a pool's placement. It holds no password.
func (c Client) Export(ctx context.Context, pool string, form ExportForm) (Export, error) {
	return post[Export](ctx, c, exportPath, exportRequest{pool, form})
}
