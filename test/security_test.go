package test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
)

// request returns the admin server's status for a request with these header lines.
func (k *keyway) request(method, path string, headers ...string) int {
	k.t.Helper()
	request, err := http.NewRequestWithContext(patiently(k.t), method, "http://"+k.adminAddr+path, strings.NewReader(`{"as": "state"}`))
	if err != nil {
		k.t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		k.t.Fatal(err)
	}
	response.Body.Close()
	return response.StatusCode
}

func TestAWebPageCannotDriveTheAdminServer(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 1")
	for header, want := range map[string]int{
		"Origin: http://" + k.adminAddr:             http.StatusOK,
		"Host: localhost:" + portOf(k.adminAddr):    http.StatusOK,
		"Origin: http://page.example":               http.StatusForbidden,
		"Sec-Fetch-Site: cross-site":                http.StatusForbidden,
		"Sec-Fetch-Site: same-site":                 http.StatusForbidden,
		"Host: page.example:" + portOf(k.adminAddr): http.StatusForbidden,
	} {
		if got := k.request(http.MethodPost, "/api/v1/export", header); got != want {
			t.Errorf("with %s the status is %d, want %d", header, got, want)
		}
	}
	if got := k.request(http.MethodGet, "/api/v1/status", "Host: localhost.page.example"); got != http.StatusForbidden {
		t.Errorf("a rebound name reads the status with %d", got)
	}
}

func TestATokenGuardsAllButTheHealthChecks(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	k.start("--config", k.write("keyway.yaml", "admin_token: hunter2\npools: [{embedded: 1}]"))
	for path, open := range map[string]bool{"/api/v1/status": false, "/metrics": false, "/healthz": true, "/readyz": true} {
		for header, right := range map[string]bool{"Accept: */*": false, "Authorization: Bearer hunter": false, "Authorization: Bearer hunter2": true} {
			want := http.StatusUnauthorized
			if open || right {
				want = http.StatusOK
			}
			if got := k.request(http.MethodGet, path, header, "Host: proxy.example"); got != want {
				t.Errorf("%s with %s gave %d, want %d", path, header, got, want)
			}
		}
	}
	expectRefusal(t, k.operator("backup", "saved"), "KEYWAY_ADMIN_TOKEN")
	status := k.operator("status")
	status.Env = append(status.Environ(), "KEYWAY_ADMIN_TOKEN=hunter2")
	expectIn(t, run(t, status), "shard-0")
}

// lockedRedis takes only the user "proxy", over TLS with a certificate. It returns that address.
func lockedRedis(t *testing.T, authority testkit.Certificate) string {
	address, own := testkit.FreeAddress(t), authority.Issue(t, time.Now().Add(time.Hour))
	testkit.StartRedis(t, "--tls-port", portOf(address), "--tls-cert-file", own.CertFile, "--tls-key-file", own.KeyFile, "--tls-ca-cert-file", authority.CertFile,
		"--tls-replication", "yes", "--repl-diskless-sync-delay", "0", "--user", "default", "off", "--user", "proxy", "on", ">hunter2", "~*", "&*", "+@all").AwaitListening(t, address)
	return address
}

func TestEveryJobReachesShardsOverTLSAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	k, authority := newKeyway(t), testkit.NewCertificate(t)
	own, keys := authority.Issue(t, time.Now().Add(time.Hour)), taggedKeys("k")
	files := fmt.Sprintf("{cert_file: %s, key_file: %s, ca_file: %s}", own.CertFile, own.KeyFile, authority.CertFile)
	flags := k.poolFlags(fmt.Sprintf("tls: %s, shard_tls: %[1]s, shard_user: proxy, shard_password_file: %s, shards: [{name: a, primary: %q}], "+
		"users: [{name: app, rules: '>hunter2 ~* &* +@all'}]", files, k.write("password", "hunter2\n"), lockedRedis(t, authority)))
	k.start(flags...)
	logIn := func(address, user string) *testkit.Conn {
		c := testkit.DialTLS(t, address, own.Client)
		c.Expect(ok, "AUTH", user, "hunter2")
		return c
	}
	var shown strings.Builder
	operate := func(args ...string) string {
		cmd := k.operator(args...)
		cmd.Env = append(cmd.Environ(), "KEYWAY_PASSWORD=hunter2", "KEYWAY_SOURCE_PASSWORD=hunter2")
		output := run(t, cmd)
		shown.WriteString(output)
		return output
	}
	tlsFlags := []string{"--cacert", authority.CertFile, "--cert", own.CertFile, "--key", own.KeyFile}

	source, c := lockedRedis(t, authority), logIn(k.address, "app")
	writeKeys(logIn(source, "proxy"), keys)
	expectRefusal(t, k.operator("import", "rediss://proxy:hunter2@"+source), "unknown authority")
	operate(slices.Concat([]string{"import", "rediss://proxy@" + source, "--once"}, tlsFlags)...)
	operate("shard", "add", "b", lockedRedis(t, authority))
	operate("backup", "saved")
	c.Expect(ok, "FLUSHALL")
	operate("restore", "saved")
	expectKeys(t, c, keys)
	operate(slices.Concat([]string{"warm", k.write("warm.txt", "SET warm v"), "--user", "app"}, tlsFlags)...)
	expectIn(t, operate("bigkeys"), "0 of 201 keys")
	expectIn(t, operate("export", "--as", "config"), "shard_user: proxy", "shard_password_file", "passwords are left out")
	if status := operate("status", "--json"); strings.Count(status, `"up": true`) != 2 {
		t.Errorf("the status is %s", status)
	}

	_, metrics := k.get("/metrics")
	record, err := os.ReadFile(filepath.Join(k.dir, "keyway-data", "state", "main.json"))
	for _, text := range []string{shown.String(), metrics, string(record), k.Output(), string(c.Do("ACL", "LIST").Raw)} {
		if err != nil || strings.Contains(text, "hunter2") {
			t.Errorf("%v, or the password is in:\n%s", err, text)
		}
	}
}

func TestReplicasFollowAndTakeOverWithTheProxysCredentials(t *testing.T) {
	t.Parallel()
	k, authority := newKeyway(t), testkit.NewCertificate(t)
	replica := lockedRedis(t, authority)
	k.start(k.poolFlags(fmt.Sprintf("shard_tls: {cert_file: %s, key_file: %s, ca_file: %[1]s}, shard_user: proxy, shard_password: hunter2, "+
		"shards: [{name: a, primary: %[3]q, replicas: [%q]}]", authority.CertFile, authority.KeyFile, lockedRedis(t, authority), replica))...)
	c := k.dial()
	c.Expect(ok, "SET", "k", "v")
	testkit.Eventually(t, "the replica follows", func() bool { return c.Do("WAIT", "1", "100").Int == 1 })
	k.operate("switchover", "a")
	direct := testkit.DialTLS(t, replica, authority.Client)
	direct.Expect(ok, "AUTH", "proxy", "hunter2")
	expectIn(t, direct.Do("INFO", "replication").String(), "role:master")
	c.Expect("$1\r\nv\r\n", "GET", "k")
}

func TestSentinelsAreAskedOverTLSAsAUser(t *testing.T) {
	t.Parallel()
	k, own, address := newKeyway(t), testkit.NewCertificate(t), testkit.FreeAddress(t)
	config := fmt.Sprintf("bind 127.0.0.1\nport 0\ntls-port %s\ntls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %[2]s\n"+
		"user default off\nuser proxy on >hunter2 &* +@all\nsentinel monitor a 127.0.0.1 %[4]s 1\n",
		portOf(address), own.CertFile, own.KeyFile, portOf(testkit.StartRedis(t).Addr))
	testkit.Start(t, exec.Command(testkit.Program(t, "redis-sentinel"), k.write("sentinel.conf", config))).AwaitListening(t, address)
	k.start(k.poolFlags(fmt.Sprintf("sentinels: [%q], sentinel_user: proxy, sentinel_password_file: %s, shards: [{name: a}], "+
		"sentinel_tls: {cert_file: %s, key_file: %s, ca_file: %[3]s}", address, k.write("password", "hunter2"), own.CertFile, own.KeyFile))...)
	k.dial().Expect(ok, "SET", "k", "v")
	expectIn(t, k.export("config").Text, "sentinel_user: proxy", "sentinel_password_file", "sentinel_tls")
}
