package cluster

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

var mget = command.Named("mget")

// ShowsEachKey reports whether [SuggestsAbsence] can judge the reply to a read of several keys.
// A union or a count does not show that one of them is missing.
func ShowsEachKey(spec *command.Spec) bool { return spec == mget }

// SuggestsAbsence reports whether a read could have had this encoded reply because a key is missing.
func SuggestsAbsence(spec *command.Spec, reply []byte) bool {
	switch resp.Kind(reply[0]) {
	case resp.KindNull, resp.KindError, resp.KindBulkError:
		return true
	case resp.KindInt, resp.KindDouble, resp.KindBulk: // Nothing is counted, or the text is null or empty.
		return reply[1] == '0' || reply[1] == '-'
	case resp.KindBool:
		return reply[1] == 'f'
	case resp.KindSimple:
		return string(reply) == "+none\r\n"
	case resp.KindArray, resp.KindSet, resp.KindMap:
		count, elements := resp.Header(reply)
		if spec != mget { // All elements are of one key, so the first speaks for them.
			return count <= 0 || SuggestsAbsence(spec, elements)
		}
		for len(elements) > 0 {
			if SuggestsAbsence(spec, elements) {
				return true
			}
			_, elements = resp.Next(elements)
		}
	default:
	}
	return false
}
