package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/redis/cluster"
)

func layout(t *testing.T, previous *cluster.Layout, lines ...string) *cluster.Layout {
	t.Helper()
	nodes, err := cluster.ParseNodes(strings.Join(lines, "\n")+"\n", "asked")
	if err != nil {
		t.Fatal(err)
	}
	l, err := cluster.NewLayout(nodes, previous)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func expectShards(t *testing.T, l *cluster.Layout, want string) {
	t.Helper()
	var got []string
	for _, shard := range l.Shards {
		text := shard.Name + "=" + shard.Primary.Address
		for _, replica := range shard.Replicas {
			text += "," + replica.Address
		}
		got = append(got, text)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNodesBecomeShardsInTheOrderOfTheirSlots(t *testing.T) {
	l := layout(t, nil,
		"empty ::1:4@14 master - 0 0 0 connected",
		"0123456789 10.0.0.2:2@12,two.example,shard-id=x master,fail? - 0 0 7 connected 100-16383 5",
		"a :1@11 myself,master - 0 0 1 connected 0-4 6-99 [5-<-0123456789]",
		"r 10.0.0.3:3@13,,shard-id=y slave a 0 0 1 connected",
		"lost 10.0.0.5:5@15 slave,fail a 0 0 1 disconnected",
		"gone :0@0 master,noaddr - 0 0 2 disconnected",
		"new 10.0.0.6:6@16 handshake - 0 0 0 connected")
	expectShards(t, l, "a=asked:1,10.0.0.3:3 01234567=two.example:2 empty=[::1]:4")
	owners := l.Owners()
	got := fmt.Sprint(owners[4:7], owners[16383], l.Epoch, l.ShardAt("10.0.0.2:2"), l.ShardAt("two.example:2"), l.ShardAt("10.0.0.3:3"),
		l.Shards[0].Primary.Importing, l.Answers("10.0.0.3:3"), l.Answers("two.example:2"))
	if want := "[0 1 0] 1 7 1 1 -1 true true false"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAShardKeepsItsNameThroughFailovers(t *testing.T) {
	const other = "c h:3@0 master - 0 0 2 connected 9000-16383"
	first := layout(t, nil, "a h:1@0 master - 0 0 1 connected 0-8999", "b h:2@0 slave a 0 0 1 connected", other)
	promoted := first
	for range 2 {
		promoted = layout(t, promoted, "a h:1@0 master - 0 0 1 connected", "b h:2@0 master - 0 0 3 connected 0-8999", other)
		expectShards(t, promoted, "a=h:2 c=h:3")
	}
	unseen := layout(t, promoted, "d h:4@0 master - 0 0 4 connected 0-8999", "b h:2@0 slave d 0 0 4 connected", other)
	expectShards(t, unseen, "a=h:4,h:2 c=h:3")
	reused := layout(t, unseen, "d h:4@0 master - 0 0 4 connected 0-8999", "a h:1@0 master - 0 0 1 connected", other)
	expectShards(t, reused, "a=h:4 c=h:3 a+=h:1")
	emptied := layout(t, first, "a h:1@0 slave c 0 0 5 connected", "c h:3@0 master - 0 0 5 connected 0-16383")
	expectShards(t, emptied, "c=h:3,h:1")
	if first.Digest() != unseen.Digest() || first.Digest() == emptied.Digest() {
		t.Error("the digest must change with the slots, and only with them")
	}
}

func TestWhatIsNoListOfNodesIsAnError(t *testing.T) {
	for _, text := range []string{
		"OK", "a h@0 master - 0 0 1 connected 0", "a h:1@0 master - 0 0 x connected 0",
		"a h:1@0 master - 0 0 1 connected 16384", "a h:1@0 master - 0 0 1 connected 9-1", "a h:1@0 master - 0 0 1 connected -1",
	} {
		if _, err := cluster.ParseNodes(text, "h"); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
	nodes, _ := cluster.ParseNodes("a h:1@0 myself,master - 0 0 0 connected", "h")
	if _, err := cluster.NewLayout(nodes, nil); err == nil {
		t.Error("a node without slots was taken for a cluster")
	}
}

func TestRefusalsAreToldFromOtherErrors(t *testing.T) {
	for reply, want := range map[string]cluster.Refusal{
		"-MOVED 3999 10.0.0.1:6381\r\n":                                {Advice: cluster.Moved, Address: "10.0.0.1:6381"},
		"-ASK 0 ::1:7000\r\n":                                          {Advice: cluster.Ask, Address: "[::1]:7000"},
		"-TRYAGAIN Multiple keys request during rehashing of slot\r\n": {Advice: cluster.Later},
		"-CLUSTERDOWN The cluster is down\r\n":                         {Advice: cluster.Later},
		"-TRYAGAIN in a minute\r\n":                                    {},
		"-MOVED to Paris\r\n":                                          {},
		"-MOVED 16384 h:1\r\n":                                         {},
		"-MOVED 1 h:1 script: abc\r\n":                                 {},
		"+MOVED 1 h:1\r\n":                                             {},
	} {
		if got, ok := cluster.ParseRefusal([]byte(reply)); got != want || ok != (want.Advice != 0) {
			t.Errorf("%q: got %v and %v, want %v", reply, got, ok, want)
		}
	}
}
