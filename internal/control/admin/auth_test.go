package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAnotherMachineNeedsAToken(t *testing.T) {
	for _, test := range []struct {
		peer, token string
		want        int
	}{
		{"[::1]:1", "", http.StatusNoContent},
		{"[::ffff:127.0.0.1]:1", "", http.StatusNoContent},
		{"192.0.2.1:1", "", http.StatusForbidden},
		{"192.0.2.1:1", "other", http.StatusUnauthorized},
		{"192.0.2.1:1", "given", http.StatusNoContent},
	} {
		request, response := httptest.NewRequest(http.MethodGet, "http://127.0.0.1/metrics", nil), httptest.NewRecorder()
		request.RemoteAddr = test.peer
		request.Header.Set("Authorization", "Bearer given")
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		service := &Service{Token: func() string { return test.token }}
		service.authorize(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })).ServeHTTP(response, request)
		if response.Code != test.want {
			t.Errorf("%+v: the status is %d", test, response.Code)
		}
	}
}
