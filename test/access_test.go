package test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/control/access"
	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

func (k *keyway) tokenFile() string { return filepath.Join(k.dir, "keyway-data", "admin-token") }

// send returns the answer to a request that bears a token, unless that is empty.
func (k *keyway) send(method, path, body, token string) (status int, reply string) {
	k.t.Helper()
	request, err := http.NewRequestWithContext(patiently(k.t), method, "http://"+k.adminAddr+path, strings.NewReader(body))
	must(k.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	must(k.t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	must(k.t, err)
	return response.StatusCode, string(content)
}

// adminPaths finds every route in the source, so that a new one cannot be forgotten here.
func adminPaths(t *testing.T) []string {
	paths := []string{"/metrics", "/healthz", "/readyz", "/debug/pprof/", "/debug/pprof/goroutine", "/api/v1/hotkeys/local", "/api/v1/limits/local", "/api/v1/balance/load"}
	sources, _ := filepath.Glob("../internal/control/admin/*.go")
	for _, source := range sources {
		for _, found := range regexp.MustCompile(`"(/api/v1/[\w/]+)"`).FindAllStringSubmatch(readFile(t, source), -1) {
			paths = append(paths, found[1])
		}
	}
	if len(paths) < 40 {
		t.Fatalf("only %d routes were found", len(paths))
	}
	return paths
}

func TestAPoolsPasswordGuardsItsDataInTheAdminAPI(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	k.start(append(k.poolFlags("embedded: 1, password: hunter2"), "--pprof")...)
	c := k.dial()
	c.Expect(ok, "AUTH", "hunter2")
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	c.Expect(ok, "SET", "private-key", "private-value")
	k.operate("hotkeys", "pin", "private-key")
	token := strings.TrimSpace(readFile(t, k.tokenFile()))
	testkit.Eventually(t, "an operator's metrics name the key", func() bool {
		_, metrics := k.send(http.MethodGet, "/metrics", "", token)
		return strings.Contains(metrics, "private-key")
	})

	open := strings.Fields("metrics healthz readyz status locate pools history partitions clients traffic load")
	for _, path := range adminPaths(t) {
		want := http.StatusUnauthorized
		if slices.Contains(open, strings.TrimPrefix(path[1:], "api/v1/")) {
			want = http.StatusOK
		} else if status, _ := k.send(http.MethodPost, path, `{"forwarded": true, "dry_run": true, "from_peer": true}`, "wrong"); status != want {
			t.Errorf("POST %s answers %d", path, status)
		}
		if status, reply := k.get(path + "?key=k"); status != want || strings.Contains(reply, "private-") {
			t.Errorf("GET %s answers %d, want %d and no key:\n%.500s", path, status, want, reply)
		}
	}

	elsewhere := func(args ...string) string {
		cmd := k.operator(args...)
		cmd.Dir, cmd.Env = t.TempDir(), []string{}
		return run(t, cmd)
	}
	elsewhere("backup", "saved")
	link, linked, _ := strings.Cut(strings.TrimSpace(elsewhere("console")), "#token=")
	expectEqual(t, link, "http://"+k.adminAddr+"/")
	_, slow := k.send(http.MethodGet, "/api/v1/slowlog", "", linked)
	expectIn(t, slow, "private-value")
	if file, err := os.Stat(k.tokenFile()); err != nil || file.Mode() != 0o600 || strings.Contains(k.Output(), token) {
		t.Errorf("the token is in the log, or its file is not private: %v", err)
	}
	must(t, os.Remove(k.tokenFile())) // As for a user who cannot read it.
	k.refuse([]string{"backup", "saved"}, "the proxy's user", "KEYWAY_ADMIN_TOKEN")
	expectIn(t, k.operate("status"), "shard-0")
}

func TestAReloadThatBringsALoginBringsATokenToo(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 1")
	for _, step := range []struct {
		login string
		want  int
	}{
		{"", http.StatusOK},
		{"password: hunter2", http.StatusUnauthorized},
		{"", http.StatusOK},
		{"users: [{name: app, password: hunter2}]", http.StatusUnauthorized},
	} {
		k.poolFlags("embedded: 1, " + step.login)
		k.operate("reload")
		if status, _ := k.get("/api/v1/slowlog"); status != step.want {
			t.Errorf("with %q the slow log answers %d", step.login, status)
		}
	}
}

func TestATwemproxyFilesPasswordBringsAToken(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	k.start("--config", k.write("nutcracker.yml", fmt.Sprintf("main: {listen: %q, redis: true, redis_auth: hunter2, servers: ['%s:1']}", k.address, testkit.FreeAddress(t))))
	status, _ := k.get("/api/v1/hotkeys")
	expectEqual(t, status, http.StatusUnauthorized)
	k.operate("hotkeys")
}

func (k *keyway) awaitPeer(client admin.Client) {
	k.t.Helper()
	testkit.Eventually(k.t, "the other proxy tells its hot keys", func() bool {
		report, err := client.HotKeys(k.t.Context(), "")
		return err == nil && report.Proxies == 2
	})
}

func TestProxiesWithTokensOfTheirOwnCallEachOther(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 1)
	f := startFleet(t, 2, "password: hunter2, "+setting)
	first, second := f.proxies[0], f.proxies[1]
	if readFile(t, first.tokenFile()) == readFile(t, second.tokenFile()) {
		t.Fatal("the proxies have one token")
	}
	for _, k := range f.proxies {
		k.awaitPeer(k.admin())
		if limits, err := k.admin().Limits(t.Context(), ""); err != nil || len(limits.Silent) > 0 {
			t.Errorf("%+v, %v", limits, err)
		}
	}

	// A proxy of the last release registers without a key, and sends nothing with its calls. So could any local user.
	etcd, err := clientv3.NewFromURL(f.etcd.Addr)
	must(t, err)
	defer etcd.Close()
	must(t, errorOf(etcd.Put(patiently(t), "/keyway/main/members/old", fmt.Sprintf(`{"id": "old", "admin": %q}`, testkit.FreeAddress(t)))))
	testkit.Eventually(t, "the old proxy is a member", func() bool { return len(first.pool().Proxies) == 3 })
	for route, want := range map[string]int{
		"hotkeys/local": http.StatusUnauthorized, "limits/local": http.StatusUnauthorized, "traffic": http.StatusOK, "load": http.StatusOK,
	} {
		if status, _ := first.get("/api/v1/" + route + "?pool=main"); status != want {
			t.Errorf("%s answers %d", route, status)
		}
	}
	for route, body := range map[string]string{"move": `{"forwarded": true, "dry_run": true}`, "failover/promote": `{"from_peer": true}`} {
		if status, _ := first.send(http.MethodPost, "/api/v1/"+route, body, ""); status != http.StatusUnauthorized {
			t.Errorf("%s answers %d", route, status)
		}
	}
	must(t, errorOf(etcd.Delete(patiently(t), "/keyway/main/members/old")))

	// One that restarts without etcd still knows the other.
	testkit.Eventually(t, "the keys are stored", func() bool {
		keys, _ := os.ReadFile(filepath.Join(second.dir, "keyway-data", "state", "main.peers"))
		return strings.Count(string(keys), "\n") == 3 // The first line is the version.
	})
	f.etcd.Kill()
	second.Kill()
	second.start("--config", "keyway.yaml")
	first.awaitPeer(first.admin())
}

func TestTheAdminServerSpeaksTLSToSubcommandsAndPeers(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 1)
	etcd, proxies := testkit.StartEtcd(t, "http"), []*keyway{newKeyway(t), newKeyway(t)}
	plain := fmt.Sprintf("etcd: [%q]\npools: [{password: hunter2, %s}]\n", etcd.Addr, setting)
	// install gives every proxy a certificate of a new authority, and returns a client's flags and settings.
	install := func() ([]string, *tls.Config) {
		authority := testkit.NewCertificate(t)
		own := authority.Issue(t, time.Now().Add(time.Hour))
		for _, k := range proxies {
			k.write("ca.pem", readFile(t, authority.CertFile))
			k.write("cert.pem", readFile(t, own.CertFile))
			k.write("key.pem", readFile(t, own.KeyFile))
		}
		return []string{"--admin-cacert", authority.CertFile, "--admin-cert", own.CertFile, "--admin-key", own.KeyFile}, own.Client
	}
	flags, client := install()
	for _, k := range proxies {
		k.start("--config", k.write("keyway.yaml", plain+"admin_tls: {cert_file: cert.pem, key_file: key.pem, ca_file: ca.pem, client_certificates: required}"))
	}
	k := proxies[0]
	k.awaitPeer(admin.Client{Address: k.adminAddr, TLS: access.NewTransport(client)})
	expectIn(t, k.operate(append(flags, "console")...), "https://"+k.adminAddr+"/#token=")
	k.refuse([]string{"status"}, "https://")
	expectRefusal(t, k.command("status", "--admin", "https://"+k.adminAddr), "--admin-cacert")

	renewed, client := install()
	for _, k := range proxies {
		k.operate(append(flags, "reload")...)
	}
	k.refuse(append(flags, "status"), "is not trusted")
	k.awaitPeer(admin.Client{Address: k.adminAddr, TLS: access.NewTransport(client)})
	k.write("keyway.yaml", plain)
	k.refuse(append(renewed, "reload"), "admin_tls", "restart")
}
