package difftest

import (
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

func streamFamily() family {
	const future = "9000000000000"
	return family{
		name:  "stream",
		words: streamWords(),
		audit: []form{{template: "XINFO STREAM $it FULL COUNT 0", rule: sameButForClocks}},
		forms: []form{
			{template: "XADD $stream $fresh (a $member|a $member b $text|{$member $member})", safe: givesID, weight: 14},
			{template: "XADD $stream [NOMKSTREAM] [(MAXLEN [~|=] $length|MINID [~|=] $id) [LIMIT $count]] ($fresh|$id) a 1", safe: givesID, weight: 3},
			// * is the same on both servers only while the last ID lies in the future.
			{template: "XADD $spare " + future + "-1 a 1; XADD $spare (*|$id) a 2; XADD $spare * a 3; DEL $spare", intact: true},
			{template: "XADD $spare * a 1; DEL $spare", intact: true, rule: sameShape},
			{template: "XTRIM $stream (MAXLEN [~|=] $length|MINID [~|=] $id) [LIMIT $count]", weight: 2},
			{template: "XDEL $stream {$id}", weight: 3},
			{template: "XLEN $stream"},
			{template: "(XRANGE|XREVRANGE) $stream $limit $limit [COUNT $count]", weight: 3},
			{template: "XSETID $stream ($id|$fresh) [ENTRIESADDED $number] [MAXDELETEDID $id]"},
			{template: "XREAD [COUNT $count] [BLOCK 1] STREAMS ($stream $after|$stream $stream $after $after)", safe: readsPlainly, weight: 2},
			{template: "XGROUP CREATE $stream $group (0|$after) [MKSTREAM] [ENTRIESREAD $index]", weight: 3},
			{template: "XGROUP SETID $stream $group ($after|$limit) [ENTRIESREAD $index]"},
			{template: "XGROUP ((CREATECONSUMER|DELCONSUMER) $stream $group $consumer|DESTROY $stream $group)"},
			{template: "XREADGROUP GROUP $group $consumer COUNT $count STREAMS $stream >", weight: 5},
			{template: "XREADGROUP GROUP $group $consumer [COUNT $count] [BLOCK 1] [NOACK] STREAMS ($stream (>|0|$after)|$stream $stream > (>|$id))", safe: blocksBriefly, weight: 3},
			{template: "XACK $stream $group {$id}", weight: 2},
			{template: "XPENDING $stream $group [[IDLE $idle] $limit $limit $count [$consumer]]", rule: samePending, safe: idlesLong, weight: 3},
			{template: "XCLAIM $stream $group $consumer $idle {$id} [IDLE 7200000|TIME (5|-1|" + future + ")] [RETRYCOUNT $count] [FORCE] [JUSTID] [LASTID $id]", safe: idlesLong, weight: 3},
			{template: "XAUTOCLAIM $stream $group $consumer $idle $limit [COUNT $count] [JUSTID]", safe: idlesLong, weight: 2},
			{template: "XINFO GROUPS $stream", weight: 3},
			{template: "XINFO (STREAM $stream [FULL [COUNT $count]]|CONSUMERS $stream $group)", rule: sameButForClocks, weight: 2},
			{template: "(DEL $stream|COPY $stream $stream REPLACE|XREAD (NOACK|GROUP g ann) STREAMS $stream 0)", intact: true},
		},
	}
}

// streamWords makes IDs around a clock of its own, so that most new ones are
// accepted and many others name an entry.
func streamWords() words {
	const most = "18446744073709551615"
	clock := 1
	recent := func(s *source) string { return strconv.Itoa(max(clock-s.IntN(14), 0)) + oneOf("", "-0", "-0", "-1")(s) }
	odd := oneOf("0", "0-0", "0-1", "0-*", "1-"+most, most, most+"-"+most, most+"0", "1-", "-1", "1--1", "1--0", "+1-01", " 1", "1-2-3", "-", "+", "1\x00x")
	id := mostly(recent, odd)
	return words{
		"fresh": func(s *source) string {
			clock += s.IntN(3) / 2
			return strconv.Itoa(clock) + oneOf("-*", "-*", "-*", "", "-1")(s)
		},
		"id":    id,
		"after": func(s *source) string { return oneOf(id(s), id(s), "$")(s) },
		"limit": func(s *source) string { return oneOf("-", "+", id(s), id(s), "("+id(s))(s) },
		"spare": func(s *source) string { return s.prefix + "spare" },

		"length":   mostly(between(0, 30), oneOf("-1", "0")),
		"group":    mostly(oneOf("g", "g", "h"), oneOf("", "G")),
		"consumer": mostly(oneOf("ann", "bob"), oneOf("", "an", "12")),
		"idle":     oneOf("0", "0", "-1", "3600000"),
	}
}

func givesID(args []string) bool { return !slices.Contains(args, "*") }

func valuesAfter(args []string, keyword string) (values []string) {
	for i := 1; i < len(args); i++ {
		if args[i-1] == keyword {
			values = append(values, args[i])
		}
	}
	return values
}

func blocksBriefly(args []string) bool {
	waits := valuesAfter(args, "BLOCK")
	return noIntegerIn(0, 0)(waits) && noIntegerIn(3, 1<<62)(waits)
}

// readsPlainly also refuses an unknown option. Package command looks past one
// for keys and Redis does not, so only the store would go on to track them.
func readsPlainly(args []string) bool {
	for i := 1; i < len(args) && args[i] != "STREAMS"; i += 2 {
		if args[i] != "COUNT" && args[i] != "BLOCK" {
			return false
		}
	}
	return blocksBriefly(args)
}

// idlesLong refuses a minimum idle time that the run itself could reach.
func idlesLong(args []string) bool {
	const minIdleAt = 4
	times := valuesAfter(args, "IDLE")
	if len(args) > minIdleAt && args[0] != "XPENDING" {
		times = args[minIdleAt : minIdleAt+1]
	}
	return noIntegerIn(1, 3_000_000)(times)
}

// closeInTime allows for the two servers' running a batch one after the other.
func closeInTime(want, got resp.Value) bool {
	const toleranceMillis = 30_000
	return want.Kind == got.Kind && want.Int < 0 == (got.Int < 0) && max(want.Int-got.Int, got.Int-want.Int) <= toleranceMillis
}

// samePending is for rows that end in a time and a count.
func samePending(want, got resp.Value) bool {
	return slices.EqualFunc(want.Elements, got.Elements, func(want, got resp.Value) bool {
		timeAt := len(want.Elements) - 2
		return timeAt > 0 && len(got.Elements) == len(want.Elements) && closeInTime(want.Elements[timeAt], got.Elements[timeAt]) &&
			slices.EqualFunc(want.Elements[:timeAt], got.Elements[:timeAt], exact) && exact(want.Elements[timeAt+1], got.Elements[timeAt+1])
	})
}

// sameButForClocks is for XINFO. It also passes over the size of Redis's radix
// tree, which describes the server and not the stream.
func sameButForClocks(want, got resp.Value) bool {
	if want.Kind != got.Kind || len(want.Elements) != len(got.Elements) || len(want.Elements) == 0 {
		return exact(want, got)
	}
	field := ""
	for i, element := range want.Elements {
		compare := sameButForClocks
		switch {
		case element.Kind == resp.KindInt && field == "radix-tree-nodes":
			compare = sameShape
		case element.Kind == resp.KindInt && (field == "idle" || field == "inactive" || strings.HasSuffix(field, "-time")):
			compare = closeInTime
		case element.Kind == resp.KindArray && field == "pending":
			compare = samePending
		}
		if !compare(element, got.Elements[i]) {
			return false
		}
		field = element.String()
	}
	return true
}
