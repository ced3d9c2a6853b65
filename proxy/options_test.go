package proxy_test

import "testing"

func TestBadConnectionOptionsAreRefusedAsRedisDoes(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			CLIENT TRACKING ON REDIRECT 0
			CLIENT TRACKING ON REDIRECT 99999 NOSUCH
			CLIENT TRACKING ON REDIRECT 99999 REDIRECT 99998
			HELLO 2 "no\x00such"`)
	})
}
