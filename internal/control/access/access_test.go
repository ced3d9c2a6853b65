package access

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"keyway/conf"
	"keyway/internal/base/certs"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

var quiet = slog.New(slog.DiscardHandler)

func withPassword(t *testing.T) *conf.Config {
	return &conf.Config{DataDir: t.TempDir(), Pools: []conf.Pool{{}, {Password: "hunter2"}}}
}

// serve lets operators and signers through to next, and returns its address.
func serve(t *testing.T, config *conf.Config, next http.HandlerFunc) (*Guard, string) {
	server := httptest.NewUnstartedServer(nil)
	address := server.Listener.Addr().String()
	guard := NewGuard(config, address, quiet)
	server.Listener = guard.Secure(server.Listener)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller := guard.Identify(r); caller.Operator || caller.Key != "" {
			next(w, r)
			return
		}
		status, reason := guard.Challenge(w.Header(), r)
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"error": %q}`, reason)
	})
	server.Start()
	t.Cleanup(server.Close)
	return guard, address
}

func answer(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "true") }

func ask(t *testing.T, c Client) error {
	return c.Call(t.Context(), http.MethodGet, url.URL{Path: "/"}, nil, new(bool))
}

func TestAnotherMachineNeedsAToken(t *testing.T) {
	for _, test := range []struct {
		from, token, password string
		want                  Caller
	}{
		{"[::1]:1", "", "", Caller{Operator: true, Local: true}},
		{"[::ffff:127.0.0.1]:1", "", "", Caller{Operator: true, Local: true}},
		{"127.0.0.1:1", "", "hunter2", Caller{Local: true}},
		{"127.0.0.1:1", "other", "", Caller{}},
		{"192.0.2.1:1", "", "", Caller{}},
		{"192.0.2.1:1", "", "hunter2", Caller{}},
		{"192.0.2.1:1", "other", "", Caller{}},
		{"192.0.2.1:1", "given", "", Caller{Operator: true}},
	} {
		request := httptest.NewRequest(http.MethodGet, "http://127.0.0.1/metrics", nil)
		request.RemoteAddr = test.from
		request.Header.Set("Authorization", "Bearer given")
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		config := &conf.Config{DataDir: t.TempDir(), AdminToken: test.token, Pools: []conf.Pool{{Password: test.password}}}
		guard, header := NewGuard(config, "", quiet), http.Header{}
		if got := guard.Identify(request); got != test.want {
			t.Errorf("%+v: got %+v", test, got)
		}
		if _, reason := guard.Challenge(header, request); !test.want.Local && strings.Contains(reason+header.Get(tokenFileHeader), filepath.Base(filepath.Dir(config.DataDir))) {
			t.Errorf("%+v: is told the data folder", test)
		}
	}
}

func TestAMadeTokenLastsWhileItsFileIsPrivateAndWhole(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	token, path := keepToken(dir, quiet)
	if again, _ := keepToken(dir, quiet); again != token {
		t.Error("the token has changed")
	}
	for name, spoil := range map[string]func() error{
		"deleted": func() error { return os.Remove(path) },
		"emptied": func() error { return os.Truncate(path, 0) },
		"opened":  func() error { return os.Chmod(path, 0o644) },
	} {
		if err := spoil(); err != nil {
			t.Fatal(err)
		}
		next, _ := keepToken(dir, quiet)
		if stored, file, err := readToken(path); err != nil || next == token || stored != next || file.Mode() != 0o600 {
			t.Errorf("%s: the token was not replaced by a private one: %v", name, err)
		}
		token = next
	}
}

func TestATokenThatCannotBeStoredKeepsEverybodyOut(t *testing.T) {
	config := withPassword(t)
	config.DataDir = filepath.Join(os.DevNull, "data")
	_, address := serve(t, config, answer)
	if err := ask(t, Client{Address: address}); !strings.Contains(fmt.Sprint(err), "set admin_token") {
		t.Errorf("got %v", err)
	}
}

// mistakenServer challenges with these headers, and returns what a client has sent it.
func mistakenServer(t *testing.T, c Client, challenge, file string) (sent []string) {
	var mutex sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		if given := r.Header.Get("Authorization"); given != "" {
			sent = append(sent, given)
		}
		w.Header().Set(challengeHeader, challenge)
		w.Header().Set(tokenFileHeader, url.PathEscape(file))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	if c.Address = server.Listener.Addr().String(); ask(t, c) == nil {
		t.Error("a refusal was taken for an answer")
	}
	mutex.Lock()
	defer mutex.Unlock()
	return sent
}

func TestWhatAnotherServerIsSentOpensNothing(t *testing.T) {
	config := withPassword(t)
	guard, address := serve(t, config, answer)
	made := guard.tokens.Load()
	peer := NewPeers(&conf.Config{AdminToken: made.token}).Client(state.Member{Admin: address, Key: "some"})
	for name, client := range map[string]Client{"a subcommand": {Address: address}, "a peer": peer} {
		if err := ask(t, client); err != nil {
			t.Errorf("%s at the right server: %v", name, err)
		}
		sent := mistakenServer(t, client, guard.challenge, made.file)
		if len(sent) != 1 || strings.Contains(sent[0], made.token) {
			t.Fatalf("%s has sent %q", name, sent)
		}
		local := context.WithValue(t.Context(), http.LocalAddrContextKey, must(net.ResolveTCPAddr("tcp", address)))
		request := httptest.NewRequestWithContext(local, http.MethodGet, "/", nil)
		request.Header.Set("Authorization", sent[0])
		if caller := guard.Identify(request); caller != (Caller{}) {
			t.Errorf("%s's proof for another server counts as %+v", name, caller)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAClientProvesNothingWithAFileThatIsNoMadeToken(t *testing.T) {
	token, made := keepToken(t.TempDir(), quiet)
	password, renamed, link := filepath.Join(t.TempDir(), tokenFileName), filepath.Join(t.TempDir(), "other"), filepath.Join(t.TempDir(), tokenFileName)
	if err := errors.Join(os.WriteFile(password, []byte("hunter2"), 0o600), os.WriteFile(renamed, []byte(token), 0o600), os.Symlink(made, link)); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{password, renamed, link, ""} {
		if sent := mistakenServer(t, Client{}, "challenge", path); len(sent) > 0 {
			t.Errorf("for %q it has sent %q", path, sent)
		}
	}
}

func TestAConsoleTokenEndsWithItsProcessOrToken(t *testing.T) {
	config := withPassword(t)
	guard, address := serve(t, config, answer)
	_, restarted := serve(t, config, answer)
	opens := func(address, token string) bool {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address, nil))
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	}
	token := guard.ConsoleToken()
	if !opens(address, token) || opens(restarted, token) {
		t.Error("the token does not open just its own process")
	}
	config.AdminToken = "chosen"
	if guard.Reload(config); opens(address, token) {
		t.Error("the token has outlasted the one that it stands for")
	}
}

func TestAPeerOpensALastingConnection(t *testing.T) {
	own := testkit.NewCertificate(t)
	files := certs.Files{Cert: own.CertFile, Key: own.KeyFile, CA: own.CertFile}
	for _, secure := range []*conf.AdminTLS{nil, {Server: must(files.Server(certs.RequiredClientAuth)), Client: must(files.Client(""))}} {
		config := withPassword(t)
		config.AdminTLS = secure
		_, address := serve(t, config, func(w http.ResponseWriter, r *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nfirst ", r.Header.Get("Upgrade"))
			_, _ = io.Copy(conn, buffered)
		})
		opening, opened := context.WithCancel(t.Context())
		conn, err := NewPeers(config).Client(state.Member{Admin: address, AdminTLS: secure != nil, Key: "some"}).Upgrade(opening, url.URL{Path: "/"}, "echo")
		if opened(); err != nil {
			t.Fatal(err)
		}
		fmt.Fprintln(conn, "echo")
		if line, err := bufio.NewReader(conn).ReadString('\n'); line != "first echo\n" {
			t.Errorf("got %q, %v", line, err)
		}
		conn.Close()
	}
}
