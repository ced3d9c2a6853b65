package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
)

// runNutcrackerOn starts the real twemproxy on a file, and waits for its pools.
func runNutcrackerOn(t *testing.T, file string, addresses ...string) *testkit.Process {
	files := newKeyway(t)
	process := testkit.Start(t, exec.Command(testkit.Program(t, "nutcracker"),
		"-c", files.write("nutcracker.yml", file), "-a", "127.0.0.1", "-s", portOf(files.adminAddr), "-o", filepath.Join(files.dir, "log")))
	for _, address := range addresses {
		process.AwaitListening(t, address)
	}
	return process
}

func (k *keyway) adopt(file string, flags ...string) (adoption conf.Adoption) {
	decode(k.t, run(k.t, k.command(append([]string{"adopt", "--json", k.write("nutcracker.yml", file)}, flags...)...)), &adoption)
	return adoption
}

func TestAnAdoptedConfigFindsWhatTwemproxyWroteUnderEveryHash(t *testing.T) {
	t.Parallel()
	_, shards := stockShards(t, 3)
	var file string
	var addresses []string
	for _, hash := range strings.Fields("one_at_a_time md5 crc16 crc32 crc32a fnv1_64 fnv1a_64 fnv1_32 fnv1a_32 hsieh murmur jenkins") {
		for _, distribution := range []string{"ketama", "modula"} {
			address, tag := testkit.FreeAddress(t), []string{"", "  hash_tag: '{}'\n", "  hash_tag: '[]'\n"}[len(addresses)%3]
			pool := twemproxyFile(address, fmt.Sprintf("  hash: %s\n  distribution: %s\n%s", hash, distribution, tag), shards)
			file, addresses = file+strings.Replace(pool, "alpha", hash+"-"+distribution, 1), append(addresses, address)
		}
	}
	twemproxy := runNutcrackerOn(t, file, addresses...)
	for _, address := range addresses {
		writeKeys(testkit.Dial(t, address), taggedKeys(address))
	}
	twemproxy.Kill()

	k := newKeyway(t)
	k.address = addresses[len(addresses)-1]
	k.launch(k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", k.adopt(file).Config)))
	for _, address := range addresses {
		expectKeys(t, testkit.Dial(t, address), taggedKeys(address))
	}
}

func TestAdoptSaysWhatChangesAndWhatItCannotDo(t *testing.T) {
	t.Parallel()
	pool := func(name string, port int, settings, servers string) string {
		return fmt.Sprintf("%s: {listen: '127.0.0.1:%d', redis: true, %s servers: [%s]}\n", name, port, settings, servers)
	}
	const two = "'127.0.0.1:1:1', '127.0.0.1:2:1'"
	k := newKeyway(t)
	file := pool("cache", 3, "auto_eject_hosts: true, redis_auth: 0123, redis_db: 2, timeout: 400,", two) + pool("dice", 4, "distribution: random,", two)
	adoption := k.adopt(file, "--pool", "cache")
	expectIn(t, adoption.Config, `shard_password: "0123"`, "database: 2", "timeout: 400ms", "hash_tag: none")
	expectIn(t, strings.Join(adoption.Changes, "\n"), "auto_eject_hosts is dropped", "may share a command", `pool "dice" uses 127.0.0.1:1 too`)
	expectIn(t, run(t, k.command("adopt", "nutcracker.yml", "--pool", "cache")), "pools:\n  - name: cache\n", "What changes")

	expectRefusal(t, k.command("adopt", "nutcracker.yml"), `pool "dice" cannot be adopted`, "random")
	expectRefusal(t, k.command("adopt", "nutcracker.yml", "--pool", "x"), "the pools are cache, dice")
	expectRefusal(t, k.command("adopt", k.write("twice.yml", pool("p", 3, "", "'127.0.0.1:1:1 a', '127.0.0.1:1:1 b'"))), `"a" and "b" are both`)
	expectRefusal(t, k.command("adopt", k.write("native.yml", adoption.Config)), "not a pool")
}
