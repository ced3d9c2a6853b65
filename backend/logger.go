package backend

import (
	"context"
	"log/slog"

	"keyway/backend/internal/settings"
)

// leveledHandler applies the loglevel setting on top of the owner's logger.
type leveledHandler struct {
	slog.Handler
	level slog.Leveler
}

func (h leveledHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= h.level.Level() && h.Handler.Enabled(ctx, level)
}

func slogLevel(level settings.LogLevel) slog.Level {
	switch level {
	case settings.LogDebug, settings.LogVerbose:
		return slog.LevelDebug
	case settings.LogNotice:
		return slog.LevelInfo
	case settings.LogWarning:
		return slog.LevelWarn
	default:
		return slog.LevelError + 1
	}
}
