package admin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"keyway/internal/control/access"
)

func TestABadBodyIsExplainedWithoutGosWords(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	MoveRoute.handle(mux, nil)
	for body, want := range map[string]string{
		``:                            "it must be a whole JSON object",
		`{"pool":`:                    "it must be a whole JSON object",
		`[]`:                          "it must be a whole JSON object",
		`{"add": {"name": 4}}`:        `the field "name" cannot take this number`,
		`{"bytes_per_second": 1e+30}`: `the field "bytes_per_second" cannot take this number 1e+30`,
		`{"shards": 2}`:               `unknown field "shards"`,
	} {
		reply := httptest.NewRecorder()
		mux.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodPost, MoveRoute.path, strings.NewReader(body)))
		var refusal access.Refusal
		if err := json.Unmarshal(reply.Body.Bytes(), &refusal); err != nil || reply.Code != http.StatusBadRequest || refusal.Reason != "the request's body: "+want {
			t.Errorf("%s is answered %d %s", body, reply.Code, reply.Body)
		}
	}
}
