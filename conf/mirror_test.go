package conf_test

import (
	"testing"

	"keyway/conf"
)

func loadMirror(t *testing.T, mirror, shadow string) (*conf.Config, error) {
	return load("--config", writeFile(t, "pools:\n"+
		"- {name: main, listen: 'h:1', failover: off, shards: [{name: a, primary: 'h:7', replicas: ['h:8']}], mirror: "+mirror+"}\n"+
		"- {name: shadow, listen: 'h:2', "+shadow+"}\n"))
}

const sameShard = "shards: [{name: b, primary: 'h:7'}]"

func TestAMirrorIsReadAsWritten(t *testing.T) {
	for _, c := range []struct {
		mirror, shadow string
		want           conf.Mirror
	}{
		{"{pool: shadow}", sameShard, conf.Mirror{Pool: "shadow", Share: 1, Commands: conf.MirrorReads}},
		{"{pool: shadow, share: 25%, commands: both}", "embedded: 2", conf.Mirror{Pool: "shadow", Share: 0.25, Commands: conf.MirrorBoth}},
		{"{pool: shadow, commands: writes}", sameShard + ", database: 1", conf.Mirror{Pool: "shadow", Share: 1, Commands: conf.MirrorWrites}},
	} {
		config, err := loadMirror(t, c.mirror, c.shadow)
		if err != nil {
			t.Fatal(err)
		}
		expectEqual(t, config.Pools[0].Mirror, c.want)
	}
}

func TestABadMirrorIsRefused(t *testing.T) {
	const writes = "{pool: shadow, commands: writes}"
	for _, c := range [][4]string{
		{"{share: 1%}", "embedded: 1", "mirror.pool", "missing"},
		{"{pool: other}", "embedded: 1", "mirror.pool", `no pool "other"`},
		{"{pool: main}", "embedded: 1", "mirror.pool", "its own mirror"},
		{"{pool: shadow, share: 0.1}", "embedded: 1", "mirror.share", "such as 10%"},
		{"{pool: shadow, commands: all}", "embedded: 1", "mirror.commands", "both, reads, writes"},
		{writes, sameShard, "mirror.pool", "both use h:7"},
		{writes, "shards: [{name: b, primary: 'h:8'}]", "mirror.pool", "both use h:8"},
		{writes, "routes: [{prefix: x, pool: main}]", "mirror.pool", `both pools keep keys in pool "main"`},
	} {
		_, err := loadMirror(t, c[0], c[1])
		expectError(t, err, ":2: pools[0]."+c[2], c[3])
	}
}
