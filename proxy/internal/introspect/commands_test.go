package introspect_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/internal/testkit/storetest"
)

func TestAPoolListsTheCommandsThatItServes(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]ShardKind{"store": OwnStore, "Redis 7.2": StockRedis, "Redis 8": Redis8} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := Start(t, kind, WithShards(1))
			c, onShard := f.Dial(), storetest.Texts(f.DialShard(0).Do("COMMAND", "LIST"))
			listed := storetest.Texts(c.Do("COMMAND", "LIST"))
			for spec := range command.All() {
				has := slices.Contains(listed, spec.Name)
				switch {
				case spec.Subcommands != nil:
				case spec.Flags.Has(command.Newer | command.Module):
					if has && !slices.Contains(onShard, spec.Name) {
						t.Errorf("%s is listed, which the shard lacks", spec.Name)
					}
				case has == (spec.Route == command.RouteRefused):
					t.Errorf("%s is listed: %v", spec.Name, has)
				}
			}
			if slices.Contains(listed, "hexpire") != slices.Contains(onShard, "hexpire") {
				t.Error("the pool and its shard differ on HEXPIRE")
			}

			described, docs := c.Do("COMMAND").Elements, c.Do("COMMAND", "DOCS")
			if count := c.Do("COMMAND", "COUNT").Int; int(count) != len(described) || len(docs.Elements) != 2*len(described) {
				t.Errorf("%d commands are counted, %d described and %d documented", count, len(described), len(docs.Elements)/2)
			}
			for _, info := range described {
				doc, _ := docs.Field(info.At(0).String())
				subcommands, _ := doc.Field("subcommands")
				if _, found := doc.Field("group"); !found || len(subcommands.Elements) != 2*len(info.At(9).Elements) {
					t.Errorf("%s has the documentation %.200q", info.At(0).String(), doc.Raw)
				}
			}
			c.Expect("*1\r\n*2\r\n"+Bulk("k")+"*2\r\n+OW\r\n+update\r\n", Words("COMMAND GETKEYSANDFLAGS SET k v")...)
		})
	}
}

func TestAPoolDescribesItsShardsModules(t *testing.T) {
	t.Parallel()
	f := Start(t, Redis8, WithShards(1))
	c, shard := f.Dial(), f.DialShard(0)
	for _, line := range []string{"COMMAND GETKEYS VCARD k", "COMMAND GETKEYS NO.SUCH k", "COMMAND DOCS vcard get"} {
		got, want := c.Do(Words(line)...), shard.Do(Words(line)...)
		if string(got.Raw) != string(want.Raw) {
			t.Errorf("%s: got %q, want %q", line, got.Raw, want.Raw)
		}
	}
	if info := c.Do("COMMAND", "INFO", "vcard").At(0); !strings.EqualFold(info.At(0).String(), "vcard") || info.At(3).Int != 1 {
		t.Errorf("VCARD is described as %q", info.Raw)
	}
	if modules := c.Do("INFO", "modules").String(); !strings.Contains(modules, "module:name=vectorset,") {
		t.Errorf("INFO lists %q", modules)
	}
}

func TestCommandAnswersWhileNoShardDoes(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithRelays)
	f.Relays[0].Down()
	c := testkit.Dial(t, f.Address())
	if info, docs := c.Do("COMMAND", "INFO", "get"), c.Do("COMMAND", "DOCS", "get"); info.At(0).At(0).String() != "get" || docs.At(0).String() != "get" {
		t.Errorf("got %q and %q", info.Raw, docs.Raw)
	}
}
