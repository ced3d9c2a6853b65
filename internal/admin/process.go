package admin

import (
	"context"
	"net/http"
	"time"
)

const (
	reloadPath  = "/api/v1/reload"
	upgradePath = "/api/v1/upgrade"
	// processTimeout allows for a start, and for a drain.
	processTimeout = 2 * time.Minute
)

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
	handle(mux, reloadPath, func(ctx context.Context, _ struct{}) (Reloaded, error) {
		return s.Process.Reload(context.WithoutCancel(ctx))
	})
	handle(mux, upgradePath, func(ctx context.Context, _ struct{}) (Upgraded, error) {
		return s.Process.Upgrade(context.WithoutCancel(ctx))
	})
}

// Reload has the proxy read its config again.
func (c Client) Reload(ctx context.Context) (Reloaded, error) {
	c.timeout = processTimeout
	return post[Reloaded](ctx, c, reloadPath, struct{}{})
}

// Upgrade has the proxy hand over to the program that is now installed.
func (c Client) Upgrade(ctx context.Context) (Upgraded, error) {
	c.timeout = processTimeout
	return post[Upgraded](ctx, c, upgradePath, struct{}{})
}
