package difftest

import "strings"

func hyperLogLogFamily() family {
	header := "HYLL\x01" + strings.Repeat("\x00", 10) + "\x80"
	return family{
		name: "hll",
		words: words{
			"visitor": between(0, 1<<30),
			// Sound, short of registers, over, without any, and of no known encoding.
			"sketch": oneOf(header+"\x5f\xff\x83\x83\x5f\xf7", header+"\x5f\xff", header+"\x7f\xff\x80", header, "HYLL\x02"+header),
		},
		audit: []form{{template: "GET $it"}},
		forms: []form{
			{template: "PFADD $hll [{$member}]", weight: 4},
			{template: "PFADD $hll *{$visitor $visitor}", weight: 4},
			{template: "PFCOUNT ($hll|{$hll})", weight: 4},
			{template: "PFMERGE $hll [{$hll}]", weight: 2},
			{template: "PFDEBUG (ENCODING|DECODE|DECODE|DECODE|TODENSE|GETREG) $hll"},
			{template: "(DEL $hll|DEL $hll|DEL {$hll}|SET $hll $sketch)", weight: 2},
		},
	}
}
