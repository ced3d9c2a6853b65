package conf_test

import (
	"strings"
	"testing"

	"keyway/conf"
)

func TestMemcachedPoolsAreLeftOutAndNamed(t *testing.T) {
	file, err := conf.LoadTwemproxy(writeFile(t, `
gamma: {listen: "127.0.0.1:22123", auto_eject_hosts: true, servers: ["127.0.0.1:11212:1"]}
alpha: {listen: "127.0.0.1:22121", redis: true, servers: ["127.0.0.1:6379:1"]}
omega: {listen: /tmp/gamma 0666, redis: false, servers: ["127.0.0.1:11214:100000"]}
`))
	if err != nil {
		t.Fatal(err)
	}
	if len(file.Pools) != 1 || file.Pools[0].Name != "alpha" || len(file.Warnings) != 2 {
		t.Fatalf("the pools are %v, with the warnings %q", file.Pools, file.Warnings)
	}
	adoption, err := conf.Adopt(file, file.Pools...)
	if err != nil {
		t.Fatal(err)
	}
	for i, name := range []string{"gamma", "omega"} {
		if warning := file.Warnings[i]; !strings.Contains(warning, name) || !strings.Contains(warning, "memcached") {
			t.Errorf("the warning about %s is %q", name, warning)
		}
		if !strings.Contains(strings.Join(adoption.Changes, "\n"), `pool "`+name+`": left out`) || strings.Contains(adoption.Config, name) {
			t.Errorf("%s is not left out by name: %+v", name, adoption)
		}
	}
}
