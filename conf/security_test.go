package conf_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	"keyway/router"
)

const oneListedShard = "shards: [{name: a, primary: '127.0.0.1:1'}]"

func TestSecuritySettingsAreReadAndSurviveAnExport(t *testing.T) {
	own, secret, digest := testkit.NewCertificate(t), writeFile(t, "from a file\r\n"), strings.Repeat("ab", 32)
	pool := mustLoad(t, "-c", writeFile(t, fmt.Sprintf(`
pools:
  - password_file: %[1]s
    users:
      - {name: app, rules: "~app:* +@read", password_file: %[1]s}
      - {name: ops, rules: "nopass >hunter2 +@all", password: hunter3, password_sha256: %[2]s}
    protected_mode: false
    tls: {cert_file: %[3]s, key_file: %[4]s, ca_file: %[3]s, client_certificates: optional}
    shard_user: proxy
    shard_password: hunter4
    shard_tls: {server_name: redis.example}
    deny_commands: [keys, "@admin"]
    read_only: true
    max_value_size: 1mb
    max_keys: 100
    strategy: ketama
    %[5]s
`, secret, strings.ToUpper(digest), own.CertFile, own.KeyFile, oneListedShard))).Pools[0]
	exported, err := conf.FormatNative(pool)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range []conf.Pool{pool, mustLoad(t, "-c", writeFile(t, exported)).Pools[0]} {
		s := p.Security
		expectEqual(t, []any{p.Password, p.ShardPassword, s.TLS.Config.ClientAuth, s.ShardTLS.Config.ServerName},
			[]any{"from a file", "hunter4", tls.VerifyClientCertIfGiven, "redis.example"})
		s.TLS, s.ShardTLS = nil, nil
		expectEqual(t, s, conf.Security{
			PasswordFile: secret, Unprotected: true, ShardUser: "proxy", DenyCommands: []string{"keys", "@admin"}, ReadOnly: true, MaxValueBytes: 1 << 20, MaxKeys: 100,
			Users: []conf.User{
				{Name: "app", Rules: []string{"~app:*", "+@read"}, Password: "from a file", PasswordFile: secret},
				{Name: "ops", Rules: []string{"nopass", ">hunter2", "+@all"}, Password: "hunter3", PasswordSHA256: digest},
			},
		})
	}

	bare, had := pool.WithoutPasswords()
	exported, err = conf.FormatNative(bare)
	for _, unwanted := range []string{"hunter", "from a file", digest, "nopass"} {
		if !had || err != nil || strings.Contains(exported, unwanted) || len(pool.Security.Users[1].Rules) != 3 {
			t.Errorf("without passwords: %v, %v\n%s", had, err, exported)
		}
	}
	placement, err := router.New(pool.Routing)
	if err == nil {
		_, err = conf.FormatTwemproxy(bare, placement)
	}
	expectError(t, err, "deny_commands, max_keys, max_value_size, read_only, shard_tls, shard_user, tls, users")
}

func TestABadSecuritySettingIsNamedWithoutItsSecret(t *testing.T) {
	own, secret := testkit.NewCertificate(t), writeFile(t, "hunter2")
	expired := own.Issue(t, time.Now().Add(-time.Minute))
	pair := func(c testkit.Certificate) string { return "cert_file: " + c.CertFile + ", key_file: " + c.KeyFile }
	for settings, want := range map[string]string{
		"password_file: hunter2":                                  "password_file: the file cannot be read: no such file",
		"password_file: " + writeFile(t, "\n"):                    "must hold one line",
		"password_file: " + writeFile(t, "hunter2\nhunter2"):      "must hold one line",
		"password: hunter2, password_file: " + secret:             "give either this or password",
		"users: [{name: a, rules: '+get hunter2'}]":               `users[0]: user "a", rule 2: it is not an ACL rule`,
		"users: [{name: a, rules: '+get'}]":                       "has no password",
		"users: [{name: a, password_sha256: hunter2}]":            "64 hexadecimal digits",
		"users: [{name: a, rules: off}, {name: a, rules: off}]":   "used twice",
		"password: hunter2, users: [{name: default, rules: off}]": "keep one of the two",
		"deny_commands: [flushal]":                                `"flushal" is not a command`,
		"deny_commands: [auth]":                                   "AUTH cannot be denied",
		"tls: {}":                                                 "needs a certificate file",
		"tls: {" + pair(expired) + "}":                            "expired",
		"tls: {" + pair(own) + ", client_certificates: required}": "needs a CA file",
		"listen: /tmp/s, tls: {" + pair(own) + "}":                "is for host:port",
		"shard_tls: {ca_file: " + secret + "}, " + oneListedShard: "no PEM certificate",
		"shard_user: proxy":                                       "for listed shards",
	} {
		if _, err := load("-c", writeFile(t, "pools: [{"+settings+"}]")); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestAnEmptySecretDoesNotTurnALoginOff(t *testing.T) {
	files := map[string]string{
		"pools: [{users: []}]":                                                                "users: lists nobody",
		"pools:\n- users:\n  # - {name: a}\n":                                                 "users: lists nobody",
		"pools: [{users: [{name: a, rules: '> +get'}]}]":                                      "empty password",
		"pools: [{password_file: " + writeFile(t, "") + "}]":                                  "must hold one line",
		fmt.Sprintf("pools: [{users: [{name: a, password_sha256: %x}]}]", sha256.Sum256(nil)): "empty password",
	}
	for _, place := range []string{
		"admin_token: %s", "etcd: {endpoints: ['127.0.0.1:1'], username: a, password: %s}", "pools: [{users: [{name: a, password: %s}]}]",
		"pools: [{password: %s}]", "pools: [{password_file: %s}]", "pools: [{shard_password: %s}]", "pools: [{shard_password_file: %s}]",
		"pools: [{sentinel_password: %s}]", "pools: [{sentinel_password_file: %s}]",
	} {
		for value, want := range map[string]string{`""`: "is empty", `!!binary ""`: "is empty", "": "has no value", "null": "has no value", "~": "has no value"} {
			files[fmt.Sprintf(place, value)] = want
		}
	}
	for file, want := range files {
		if _, err := load("-c", writeFile(t, file)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
	for _, name := range strings.Fields("PASSWORD PASSWORD_FILE SHARD_PASSWORD SHARD_PASSWORD_FILE ADMIN_TOKEN ETCD_PASSWORD") {
		t.Run(name, func(t *testing.T) {
			t.Setenv("KEYWAY_"+name, "")
			_, err := load()
			expectError(t, err, "KEYWAY_"+name+": is empty")
		})
	}

	const twemproxy = "main: {redis: true, listen: '127.0.0.1:2', servers: ['127.0.0.1:1:1'], redis_auth: %s}"
	expectEqual(t, mustLoad(t, "-c", writeFile(t, fmt.Sprintf(twemproxy, "null"))).Pools[0].Password, "null")
	_, err := load("-c", writeFile(t, fmt.Sprintf(twemproxy, `""`)))
	expectError(t, err, "redis_auth: is empty")
}

func TestAVariableReplacesEitherFormOfAPassword(t *testing.T) {
	secret := writeFile(t, "file")
	t.Setenv("KEYWAY_PASSWORD", "variable")
	t.Setenv("KEYWAY_SHARD_PASSWORD_FILE", secret)
	t.Setenv("KEYWAY_PROTECTED_MODE", "no")
	pool := mustLoad(t, "-c", writeFile(t, "pools: [{shard_password: written, password_file: "+secret+"}]")).Pools[0]
	expectEqual(t, []any{pool.Password, pool.ShardPassword, pool.Security}, []any{"variable", "file", conf.Security{ShardPasswordFile: secret, Unprotected: true}})
}

func TestAnOpenTwemproxyFileStaysOpenWithAWarning(t *testing.T) {
	file := func(settings string) *conf.Config {
		return mustLoad(t, "-c", writeFile(t, "main: {redis: true, servers: ['127.0.0.1:1:1'], "+settings+"}"))
	}
	expectWarnings(t, file("listen: '0.0.0.0:2', redis_auth: pw"))
	expectWarnings(t, file("listen: 'localhost:2'"))
	open := file("listen: '0.0.0.0:2'")
	expectWarnings(t, open, "full access")
	adoption, err := conf.Adopt(open, open.Pools...)
	if err != nil || !strings.Contains(adoption.Changes[0], "protected_mode is off") || mustLoad(t, "-c", writeFile(t, adoption.Config)).Pools[0].IsProtected() {
		t.Errorf("adopting gave %+v, %v", adoption, err)
	}
}
