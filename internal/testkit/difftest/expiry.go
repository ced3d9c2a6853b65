package difftest

import (
	"strings"

	"keyway/internal/redis/resp"
)

// distant is a number that lies far ahead in every unit, as a time or as a duration.
const distant = 5_000_000_000_000

// lasting keeps keys from expiring during a run, which servers would notice at
// different moments.
func lasting(args []string) bool {
	if strings.EqualFold(args[0], "RESTORE") {
		args = args[:min(len(args), 3)]
	}
	return noIntegerIn(1, distant-1)(args)
}

// The two servers read their clocks at different moments.
const toleranceSeconds = 120

// sameDeadline lets deadlines differ a little, and no smaller number.
func sameDeadline(want, got resp.Value) bool {
	return want.Int >= distant && within(toleranceSeconds*1000)(want, got)
}

func expiryFamily() family {
	return family{
		name: "expiry",
		words: words{
			"later": between(distant, 1000*distant),
			"when":  mostly(between(distant, 1000*distant), oneOf("0", "-1", "9223372036854775807", "9223372036854775", "-9223372036854775808")),
		},
		audit: []form{{template: "PEXPIRETIME $it", rule: within(toleranceSeconds * 1000)}},
		forms: []form{
			{template: "SET $expiry v [NX|XX] [GET] (EX|PX|EXAT|PXAT) $when [KEEPTTL|EX $when]", safe: lasting, weight: 3},
			{template: "SET $expiry v [KEEPTTL]"},
			{template: "(SETEX|PSETEX) $expiry $when v", safe: lasting},
			{template: "GETEX $expiry [PERSIST|(EX|PX|EXAT|PXAT) $when] [PERSIST]", safe: lasting, weight: 2},
			{template: "(EXPIRE|PEXPIRE|EXPIREAT|PEXPIREAT) ($expiry|$key) $when [NX|XX] [GT|LT]", safe: lasting, weight: 4},
			{template: "PERSIST ($expiry|$key)"},
			{template: "(TTL|EXPIRETIME) ($expiry|$key)", rule: within(toleranceSeconds), weight: 2},
			{template: "(PTTL|PEXPIRETIME) ($expiry|$key)", rule: within(toleranceSeconds * 1000), weight: 2},
		},
	}
}
