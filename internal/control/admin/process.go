package admin

import (
	"context"
	"net/http"
	"time"
)

// processTimeout allows for a start, and for a drain.
const processTimeout = 2 * time.Minute

// Process is what changes the running program.
type Process interface {
	Reload(context.Context) (Reloaded, error)
	Upgrade(context.Context) (Upgraded, error)
}

// Reloaded describes the config that has been put in force.
type Reloaded struct {
	Pools    []string `json:"pools"`
	Warnings []string `json:"warnings,omitempty"`
}

// Upgraded describes the process that has taken over.
type Upgraded struct {
	PID int `json:"pid"`
	// Clients is the number of connections that it has been handed.
	Clients int `json:"clients"`
}

func (s *Service) processRoutes(mux *http.ServeMux) {
	// Neither may be left halfway because its caller has gone.
	ReloadRoute.handle(mux, func(ctx context.Context, _ struct{}) (Reloaded, error) {
		return s.Process.Reload(context.WithoutCancel(ctx))
	})
	UpgradeRoute.handle(mux, func(ctx context.Context, _ struct{}) (Upgraded, error) {
		return s.Process.Upgrade(context.WithoutCancel(ctx))
	})
}
