package proxy

import (
	"bytes"
	"fmt"
	"strconv"

	"keyway/internal/resp"
)

// markScriptEnd follows a script on a link. Redis (7.2 and 8) copies the line breaks of an
// error that a script throws into its reply, which makes two replies of one, and
// would hand every later reply to the wrong client. So a PING with a text that no
// script can know marks where the script's reply must have ended.
func (l *link) markScriptEnd() {
	l.markers++
	l.ask(ignore{}, l.markers, false, resp.AppendCommand(nil, "PING", l.markerText(l.markers)))
	l.tail.isMarker = true
}

func (l *link) markerText(number int) string {
	return l.shard.pool.worker.server.secret + strconv.Itoa(number)
}

// reachesMarker reports whether reply is the one that the marker r waits for. Others
// are dropped. An error may be PING's own, so it ends the connection.
func (l *link) reachesMarker(r *request, reply []byte) bool {
	if resp.IsError(reply) {
		l.breakDown(fmt.Errorf("it answered a check after a script with %.100q", bytes.TrimSpace(reply[1:])))
		return false
	}
	return resp.Kind(reply[0]) == resp.KindBulk && string(bulkText(reply)) == l.markerText(r.part)
}

// forwardScript is forward for a command that runs a script.
func (c *client) forwardScript(s *shard, cmd call) verdict {
	if c.forward(s, cmd) == deferred {
		return deferred
	}
	c.linkTo(s).markScriptEnd()
	return taken
}
