package conf_test

import (
	"reflect"
	"testing"
	"time"

	"keyway/conf"
)

func TestTrafficSettingsAreRead(t *testing.T) {
	got := mustLoad(t, "-c", writeFile(t, `
pools:
- limits:
  - {name: all, rate: 5}
  - {name: feeds, user: default, client: 10.0.0.0/8, command: "@read", prefix: "feed:", per: key, bandwidth: 2kb, burst: 1s, action: reject}
  max_clients_per_address: 7
  idle_timeout: 5m
  shedding: {target: 20ms, low_priority: [mirror]}
  breaker: {failures: 9}
  cache_prefixes: ["page:"]
`)).Pools[0].Traffic
	want := conf.Traffic{
		Limits: []conf.Limit{
			{Name: "all", RequestsPerSecond: 5, Action: "delay"},
			{Name: "feeds", User: "default", Client: "10.0.0.0/8", Command: "@read", Prefix: "feed:", Per: "key", BytesPerSecond: 2048, BurstMillis: 1000, Action: "reject"},
		},
		MaxClientsPerAddress: 7, IdleTimeout: 5 * time.Minute, CachePrefixes: []string{"page:"},
		Shedding: conf.Shedding{Target: 20 * time.Millisecond, LowPriority: []string{"mirror"}},
		Breaker:  conf.Breaker{Failures: 9, Cooldown: time.Second},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestABadTrafficSettingNamesItsPlace(t *testing.T) {
	for _, c := range [][3]string{
		{"limits: [{rate: 1}]", "limits[0]", "its name"},
		{"limits: [{name: a}]", "limits[0]", "rate, bandwidth"},
		{"limits: [{name: a, rate: 1, command: gett}]", "limits[0]", `"gett"`},
		{"limits: [{name: a, rate: 1, client: host}]", "limits[0]", "CIDR"},
		{"limits: [{name: a, rate: 1, per: pool}]", "limits[0].per", "client, key, user"},
		{"limits: [{name: a, bandwidth: 10}]", "limits[0].bandwidth", "kb, mb"},
		{"limits: [{name: a, rate: 1}, {name: a, rate: 2}]", "limits", "twice"},
		{"limits: [{name: a, rate: 1, user: bob}]", "limits[0].user", "pool's users"},
		{"shedding: {target: 9ms, high_priority: [bob]}", "shedding", "pool's users"},
		{"idle_timeout: 300", "idle_timeout", "its unit"},
		{"shedding: {low_priority: [default]}", "shedding.target", "missing"},
		{"shedding: {target: 2s}", "shedding.target", "below the pool's timeout"},
		{"shedding: {target: 9ms, low_priority: [default], high_priority: [default]}", "shedding.high_priority", "low priority too"},
		{"breaker: {failures: 0}", "breaker.failures", "1 to 1000"},
	} {
		_, err := load("-c", writeFile(t, "pools:\n- "+c[0]))
		expectError(t, err, ":2: pools[0]."+c[1], c[2])
	}
}
