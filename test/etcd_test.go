package test

import (
	"errors"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/testkit"
)

func errorOf[T any](_ T, err error) error { return err }

func TestEtcdWithTLSAndAUserWhoHasOnlyThePrefix(t *testing.T) {
	t.Parallel()
	certificate := testkit.NewCertificate(t)
	etcd := testkit.StartEtcd(t, "https", "--cert-file", certificate.CertFile, "--key-file", certificate.KeyFile,
		"--trusted-ca-file", certificate.CertFile, "--client-cert-auth", "--bcrypt-cost", "4")
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd.Addr}, TLS: certificate.Client})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx := patiently(t)
	err = errors.Join(
		errorOf(client.UserAdd(ctx, "root", "root")), errorOf(client.UserGrantRole(ctx, "root", "root")),
		errorOf(client.UserAdd(ctx, "proxy", "0123")), errorOf(client.RoleAdd(ctx, "fleet")), errorOf(client.UserGrantRole(ctx, "proxy", "fleet")),
		errorOf(client.RoleGrantPermission(ctx, "fleet", "/ours/", clientv3.GetPrefixRangeEnd("/ours/"), clientv3.PermissionType(clientv3.PermReadWrite))),
		errorOf(client.AuthEnable(ctx)),
	)
	if err != nil {
		t.Fatal(err)
	}
	shards, _ := stockShards(t, 1)
	flags := func(k *keyway, authority, prefix, password string) []string {
		return []string{"--config", k.write("keyway.yaml", fmt.Sprintf(
			"etcd: {endpoints: [%q], ca_file: %q, cert_file: %q, key_file: %q, prefix: %s, username: proxy, password: %s}\npools: [{%s}]",
			etcd.Addr, authority, certificate.CertFile, certificate.KeyFile, prefix, password, shards))}
	}

	k := newKeyway(t)
	expectRefusal(t, k.serveCommand(flags(k, certificate.CertFile, "/ours", "123")...), "authentication failed")
	expectRefusal(t, k.serveCommand(flags(k, certificate.CertFile, "/theirs", "0123")...), "permission denied")
	expectRefusal(t, k.serveCommand(flags(k, testkit.NewCertificate(t).CertFile, "/ours", "0123")...), "unknown authority")
	k.start(flags(k, certificate.CertFile, "/ours", "0123")...)
	expectIn(t, k.operate("shard", "add", "b", testkit.StartRedis(t).Addr), "done")

	// A restart makes etcd forget the tokens that it has given out.
	etcd.Kill()
	etcd.Start(t)
	second := newKeyway(t)
	second.start(flags(second, certificate.CertFile, "/ours", "0123")...)
	testkit.Eventually(t, "the first proxy sees the second", func() bool { return len(k.pool().Proxies) == 2 })
	expectIn(t, second.operate("shard", "remove", "a"), "done", "epoch 3")
}
