package backend_test

import (
	"strings"
	"testing"
)

func TestTrackingOptionsAnswerAsRedis(t *testing.T) {
	for _, protocol := range []string{"2", "3"} {
		both := startTwins(t, protocol)
		for line := range strings.Lines(`TRACKINGINFO
			GETREDIR
			CACHING YES
			TRACKING MAYBE
			TRACKING ON PREFIX a
			TRACKING ON BCAST OPTIN
			TRACKING ON OPTIN OPTOUT
			TRACKING ON BCAST PREFIX ab PREFIX a
			TRACKING ON REDIRECT x
			TRACKING ON REDIRECT 99999 NOSUCH
			TRACKING ON OPTIN NOLOOP
			TRACKING ON OPTOUT
			TRACKING ON BCAST
			CACHING NO
			CACHING YES
			TRACKINGINFO
			GETREDIR
			TRACKING OFF
			TRACKING ON BCAST PREFIX b PREFIX a
			TRACKING ON BCAST PREFIX ax
			TRACKINGINFO`) {
			both.agree(strings.Fields("CLIENT " + line)...)
		}
	}
}
