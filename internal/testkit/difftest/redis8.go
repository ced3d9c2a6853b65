package difftest

import (
	"slices"
	"strconv"

	"keyway/internal/redis/resp"
)

// Redis8Families lists the families of what Redis 8 has added. A run has them only if it names
// them, and then none of [Families], where Redis 8 differs from 7.2 in small ways.
func Redis8Families() []string { return namesOf(redis8Families()) }

func redis8Families() []family { return []family{string8Family(), stream8Family()} }

func string8Family() family {
	const (
		condition = "((IFEQ|IFNE) $value|(IFDEQ|IFDNE) $xxh3)"
		expiry    = "(EX|PX|EXAT|PXAT) $later"
	)
	return family{
		name: "string8",
		words: words{
			"value": oneOf("v", "v", "1", "1", "-7", "", "2.5"),
			// Those of v and of 1.
			"xxh3": mostly(oneOf("f7042be43fb80714", "F7042BE43FB80714", "65cd25028f98f158"), oneOf("", "f7042be43fb8071", "not hexadecimal!")),
			"noise": func(s *source) string { // XXH3 has a way of its own for each range of lengths.
				noise := make([]byte, s.IntN(1<<s.IntN(12)))
				for i := range noise {
					noise[i] = byte(s.Uint32())
				}
				return string(noise)
			},
		},
		audit: []form{{template: "GET $it"}, {template: "PEXPIRETIME $it", rule: sameDeadline}},
		forms: []form{
			{template: "SET $string8 ($value|$integer|$float)", safe: expiresLate, weight: 3},
			{template: "SET $string8 $noise; DIGEST $string8", weight: 2},
			{template: "DEL $string8; [RPUSH $string8 a]", intact: true},
			{template: "SET $string8 $value [NX|XX|GET|GET] " + condition + " [" + expiry + "|KEEPTTL|NX|XX|" + condition + "]", safe: answersOnce, aged: true, rule: sameDeadline, weight: 6},
			{template: "DELEX $string8 [" + condition + "|" + condition + "]", weight: 3},
			{template: "MSETEX #{$string8 $value} [NX|XX] [" + expiry + "|KEEPTTL] [NX|KEEPTTL]", safe: expiresLate, aged: true, rule: sameDeadline, weight: 3},
			{template: "INCREX $string8 [BYINT $integer] [LBOUND $integer] [UBOUND $integer] [SATURATE] [" + expiry + " [ENX]|PERSIST]", safe: expiresLate, aged: true, rule: sameDeadline, weight: 5},
			{template: "INCREX $string8 BYFLOAT $float [LBOUND $float] [UBOUND $float] [SATURATE]", weight: 4},
			{template: "INCREX $string8 {(BYINT|BYFLOAT|LBOUND|UBOUND) $integer|SATURATE|ENX|PERSIST|" + expiry + "|PXAT 1}", intact: true, weight: 2},
			{template: "BITOP (DIFF|DIFF1|ANDOR|ONE) $string8 {$string8}", aged: true, rule: sameDeadline, weight: 4},
		},
	}
}

// answersOnce also refuses a malformed digest beside GET, to which Redis 8.8 sends two replies.
func answersOnce(args []string) bool {
	digests := append(valuesAfter(args, "IFDEQ"), valuesAfter(args, "IFDNE")...)
	return expiresLate(args) && (!slices.Contains(args, "GET") || !slices.ContainsFunc(digests, func(digest string) bool { return len(digest) != 16 }))
}

func stream8Family() family {
	const (
		references = "[KEEPREF|DELREF|ACKED|ACKED]"
		trim       = "(MAXLEN [~|=] $length|MINID [~|=] $id) [LIMIT $count]"
	)
	moments := 0
	return family{
		name: "stream8",
		words: words{
			// No two deliveries are equally old, since Redis has no fixed order for those.
			"moment": func(s *source) string {
				moments++
				return strconv.Itoa(s.IntN(1000)*1_000_000_000 + moments)
			},
		},
		audit: []form{{template: "XRANGE $it - +"}, {template: "XPENDING $it g - + 1000; XPENDING $it h - + 1000", rule: samePending}},
		forms: []form{
			{template: "XADD $stream8 $fresh a $member", safe: givesID, weight: 24},
			{template: "XADD $stream8 " + references + " " + trim + " " + references + " $fresh a 1", safe: givesID, weight: 4},
			{template: "XTRIM $stream8 " + trim + " " + references, weight: 4},
			{template: "XDELEX $stream8 " + references + " IDS #{$id} [ACKED|IDS 1 $id]", weight: 4},
			{template: "XACKDEL $stream8 $group " + references + " IDS #{$id}", weight: 6},
			{template: "XGROUP CREATE $stream8 $group 0 MKSTREAM", intact: true, weight: 3},
			{template: "XREADGROUP GROUP $group $consumer [COUNT $count] [NOACK] STREAMS $stream8 >", intact: true, weight: 8},
			{template: "XCLAIM $stream8 $group $consumer 0 $id TIME $moment JUSTID", intact: true, weight: 10},
			{
				template: "XREADGROUP GROUP $group $consumer [COUNT $count] [BLOCK 1] CLAIM 3600000 [NOACK] STREAMS ($stream8 (>|>|0)|$stream8 $stream8 > >)",
				safe:     claimsPlainly, rule: sameButForIdleTimes, weight: 6,
			},
			{template: "XACK $stream8 $group {$id}", weight: 3},
			{template: "(DEL $stream8|XGROUP DESTROY $stream8 $group|XREAD CLAIM 0 STREAMS $stream8 0)", intact: true},
		},
	}
}

// claimsPlainly refuses an idle time that the run itself could reach, and the ID +, whose error Redis 8
// words differently. It also refuses > behind another ID, since Redis 8.8 then forgets about CLAIM.
func claimsPlainly(args []string) bool {
	streams := args[slices.Index(args, "STREAMS")+1:]
	followsHistory := len(streams) == 4 && streams[2] != ">" && streams[3] == ">"
	return blocksBriefly(args) && noIntegerIn(0, 3_000_000)(valuesAfter(args, "CLAIM")) && !slices.Contains(args, "+") && !followsHistory
}

// sameButForIdleTimes is for XREADGROUP's CLAIM, whose entries end in a time and a count.
func sameButForIdleTimes(want, got resp.Value) bool {
	if len(want.Elements) == 4 && want.Elements[2].Kind == resp.KindInt {
		return samePending(resp.Value{Elements: []resp.Value{want}}, resp.Value{Elements: []resp.Value{got}})
	}
	return exact(want, got) || want.Kind == got.Kind && len(want.Elements) > 0 && slices.EqualFunc(want.Elements, got.Elements, sameButForIdleTimes)
}
