package difftest

// The forms here change a connection's state, so each is a whole step that ends
// as it began, and none is damaged. The commands inside a transaction may be.

func transactionFamily() family {
	return family{
		name: "transaction",
		forms: []form{
			{template: "MULTI; {...;} (EXEC|EXEC|EXEC|DISCARD)", intact: true, weight: 4},
			{template: "WATCH {$key}; [{...;}] [UNWATCH;] MULTI; [...;] EXEC", intact: true, weight: 4},
			{template: "MULTI; (MULTI|WATCH $key|NOSUCH|GET|UNWATCH|EXEC now); ...; EXEC; DISCARD", intact: true},
		},
	}
}

func pubSubFamily() family {
	return family{
		name:  "pubsub",
		words: words{"channel": oneOf("a", "b", "m1", "")},
		forms: []form{
			{template: "SUBSCRIBE {$channel}; (PING [$member]|GET $key|PUBLISH $channel $member|PUBSUB NUMSUB {$channel}); UNSUBSCRIBE a b m1 $channel; UNSUBSCRIBE", intact: true},
			{template: "PSUBSCRIBE $pattern; [SUBSCRIBE a;] (PUBLISH $channel $member|PUBSUB NUMPAT|PUBSUB CHANNELS [$pattern]); PUNSUBSCRIBE; UNSUBSCRIBE", intact: true},
			{template: "SSUBSCRIBE $channel; [SUBSCRIBE a;] (SPUBLISH $channel $member|PUBSUB SHARDNUMSUB a|PUBSUB SHARDCHANNELS); SUNSUBSCRIBE; UNSUBSCRIBE", intact: true},
			{template: "(PUBLISH|SPUBLISH) $channel $member"},
		},
	}
}

func connectionFamily() family {
	return family{
		name:  "connection",
		words: words{"label": oneOf("", "web-1", "a b", "a\nb", "\xff")},
		forms: []form{
			{template: "(PING [$member]|ECHO $member|NOSUCH [{$member}])"},
			// No wrong password, since Redis 7.2 drops that error in a pipeline.
			{template: "AUTH [default] $member", intact: true},
			{template: "HELLO (1|4|x|2 AUTH default|3 SETNAME|3 NOSUCH)", intact: true},
			{template: "CLIENT SETNAME $label; CLIENT GETNAME", intact: true},
			{template: "CLIENT (SETINFO (LIB-NAME|lib-ver|x) $label|NO-EVICT (ON|OFF|x)|NO-TOUCH (OFF|x)|UNBLOCK (0|x) [ERROR|x]|KILL ID (0|99999))", intact: true},
			{template: "(WAIT 0 $index|WAITAOF $count 0 $index|READONLY|CLUSTER INFO)", intact: true},
			{template: "TIME", rule: sameShape},
		},
	}
}
