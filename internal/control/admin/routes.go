package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"keyway/internal/control"
	"keyway/internal/control/survey"
)

// Route is a POST of JSON. A handler and its callers use the same one, and so agree on the types.
type Route[Request, Reply any] struct {
	path string
	// timeout replaces the caller's unless it is 0.
	timeout time.Duration
}

// The routes that change or examine something. A reply of [Started] names a job that runs on.
var (
	MoveRoute          = Route[MoveRequest, MoveReply]{path: "/api/v1/move", timeout: planTimeout}
	RehomeRoute        = Route[RehomeRequest, RehomeReply]{path: "/api/v1/rehome", timeout: planTimeout}
	ReplaceRoute       = Route[ReplaceRequest, Started]{path: "/api/v1/replace"}
	AbortRoute         = Route[AbortRequest, Started]{path: "/api/v1/abort"}
	SwitchoverRoute    = Route[ServerRequest, Started]{path: "/api/v1/switchover"}
	AddReplicaRoute    = Route[ServerRequest, Started]{path: "/api/v1/replica/add"}
	RemoveReplicaRoute = Route[ServerRequest, Removal]{path: "/api/v1/replica/remove"}
	FreezeRoute        = Route[Freeze, Freeze]{path: "/api/v1/failover/freeze"}
	PromoteRoute       = Route[PromoteRequest, PromoteReply]{path: "/api/v1/failover/promote"}
	BackupRoute        = Route[BackupRequest, Started]{path: "/api/v1/backup"}
	RestoreRoute       = Route[LoadRequest, Started]{path: "/api/v1/restore"}
	ImportRoute        = Route[LoadRequest, Started]{path: "/api/v1/import"}
	FinishImportRoute  = Route[FinishImportRequest, Started]{path: "/api/v1/import/finish", timeout: longestImport}
	SetHotKeyModeRoute = Route[ModeRequest, HotKeys]{path: "/api/v1/hotkeys/mode"}
	PinRoute           = Route[PinRequest, HotKeys]{path: "/api/v1/hotkeys/pin"}
	UnpinRoute         = Route[PinRequest, HotKeys]{path: "/api/v1/hotkeys/unpin"}
	SetLimitRoute      = Route[SetLimitRequest, Limits]{path: "/api/v1/limits/set"}
	LiftLimitRoute     = Route[LiftLimitRequest, Limits]{path: "/api/v1/limits/lift"}
	BigKeysRoute       = Route[BigKeysRequest, survey.BigScan]{path: bigKeysPath, timeout: longestScan}
	MeasureRoute       = Route[MeasureRequest, survey.Measurement]{path: bigKeysPath + "/measure"}
	CheckRoute         = Route[CheckRequest, survey.Report]{path: "/api/v1/check"}
	ExportRoute        = Route[ExportRequest, control.Export]{path: "/api/v1/export"}
	ReloadRoute        = Route[struct{}, Reloaded]{path: "/api/v1/reload", timeout: processTimeout}
	UpgradeRoute       = Route[struct{}, Upgraded]{path: "/api/v1/upgrade", timeout: processTimeout}
)

// Call sends a request to a proxy.
func (route Route[Request, Reply]) Call(ctx context.Context, c Client, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	c.Timeout = cmp.Or(route.timeout, c.Timeout)
	return call[Reply](ctx, c, http.MethodPost, url.URL{Path: route.path}, body)
}

// handle serves the route. An error is a refusal.
func (route Route[Request, Reply]) handle(mux *http.ServeMux, serve func(context.Context, Request) (Reply, error)) {
	mux.HandleFunc("POST "+route.path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			refuse(w, http.StatusBadRequest, "the request's body: "+explainBody(err))
			return
		}
		reply, err := serve(r.Context(), request)
		if err != nil {
			refuse(w, http.StatusConflict, err.Error())
			return
		}
		respond(w, http.StatusOK, reply)
	})
}

// explainBody says why a body cannot be decoded, without the names of Go's types.
func explainBody(err error) string {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Sprintf("it may have at most %d MB", maxRequestBytes>>20)
	}
	misfit, isMisfit := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isMisfit && misfit.Field != "":
		return fmt.Sprintf("the field %q cannot take this %s", misfit.Field[strings.LastIndex(misfit.Field, ".")+1:], misfit.Value)
	case isMisfit, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it must be a whole JSON object"
	}
	return strings.TrimPrefix(err.Error(), "json: ")
}
