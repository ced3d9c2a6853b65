package resp_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
)

func appendRandomReply(dst []byte, random *rand.Rand, depth int) []byte {
	protocol := resp.RESP2 + resp.Protocol(random.IntN(2))
	children := random.IntN(4)
	switch choice := random.IntN(8 + 5*min(depth, 1)); choice {
	case 0:
		return resp.AppendSimple(dst, randomText(random))
	case 1:
		return resp.AppendError(dst, randomText(random))
	case 2:
		return resp.AppendInt(dst, int64(random.Uint64())>>random.IntN(64))
	case 3:
		return resp.AppendBulkString(dst, randomText(random))
	case 4:
		return resp.AppendNull(resp.AppendNullArray(resp.AppendArrayHeader(dst, 2), protocol), protocol)
	case 5:
		return resp.AppendDouble(dst, protocol, random.NormFloat64())
	case 6:
		return resp.AppendBool(dst, protocol, children > 1)
	case 7:
		return resp.AppendVerbatim(dst, protocol, randomText(random))
	case 8:
		dst, children = resp.AppendMapHeader(dst, protocol, children), 2*children
	case 9:
		dst, children = resp.AppendHeader(dst, resp.KindAttribute, children), 2*children+1
	default:
		dst = resp.AppendHeader(dst, []resp.Kind{resp.KindArray, resp.KindSet, resp.KindPush}[choice-10], children)
	}
	for range children {
		dst = appendRandomReply(dst, random, depth-1)
	}
	return dst
}

// frameInPieces returns the size of the first reply, or 0 if the stream ends first.
func frameInPieces(stream []byte, pieceSize int) (size int, err error) {
	var framer resp.ReplyFramer
	for end := 0; size == 0 && err == nil && end < len(stream); {
		end = min(end+pieceSize, len(stream))
		size, err = framer.Frame(stream[:end])
	}
	return size, err
}

func TestRepliesOfEveryTypeEndWhereTheyShouldHoweverTheyAreCut(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		reply := appendRandomReply(nil, random, 4)
		stream := appendRandomReply(bytes.Clone(reply), random, 1)
		if size, err := frameInPieces(stream, 1+random.IntN(9)); size != len(reply) || err != nil {
			t.Fatalf("seed %d: got %d and %v for %q", seed, size, err, reply)
		}
		if first, _ := resp.Next(stream); !bytes.Equal(first, reply) {
			t.Fatalf("seed %d: Next took %q of %q", seed, first, reply)
		}
		if value, err := resp.Decode(stream); err != nil || !bytes.Equal(value.Raw, reply) {
			t.Fatalf("seed %d: decoded %q and %v of %q", seed, value.Raw, err, reply)
		}
	}
}

// Quadratic work here would take hours, and recursion would overflow the stack.
func TestLongAndDeepRepliesAreFramedInOnePass(t *testing.T) {
	for _, reply := range []string{
		"*1000000\r\n" + strings.Repeat(":1\r\n", 1_000_000),
		strings.Repeat("*1\r\n", 1_000_000) + "_\r\n",
		"+" + strings.Repeat("long", 1_000_000) + "\r\n",
	} {
		if size, err := frameInPieces([]byte(reply), 3); size != len(reply) || err != nil {
			t.Errorf("%.20q: got %d and %v", reply, size, err)
		}
	}
}

func TestAnErrorCannotForgeASecondReply(t *testing.T) {
	if got := string(resp.AppendError(nil, "ERR a\r\n+OK")); got != "-ERR a  +OK\r\n" {
		t.Errorf("got %q", got)
	}
}

func FuzzRepliesFrameAlikeHoweverTheyAreCut(f *testing.F) {
	for _, seed := range []string{"*2\r\n$1\r\na\r\n%1\r\n+k\r\n_\r\n", "|1\r\n+a\r\n#t\r\n=5\r\ntxt:x\r\n", "$-1\r\n", "*-2\r\n", "$3\r\nabcd\r\n"} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream []byte, pieceSize uint8) {
		want, wantErr := frameInPieces(stream, math.MaxInt32)
		got, err := frameInPieces(stream, 1+int(pieceSize))
		if got != want || (err == nil) != (wantErr == nil) {
			t.Fatalf("in pieces %d and %v, but whole %d and %v", got, err, want, wantErr)
		}
		if value, err := resp.Decode(stream); err == nil && len(value.Raw) != want {
			t.Fatalf("decoded %d bytes, but framed %d", len(value.Raw), want)
		}
	})
}

func FuzzParseIntTakesOnlyTheCanonicalSpelling(f *testing.F) {
	for _, seed := range []string{"0", "-0", "+1", "01", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "99999999999999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseInt(text, 10, 64)
		canonical := err == nil && strconv.FormatInt(want, 10) == text
		if got, ok := resp.ParseInt([]byte(text)); ok != canonical || ok && got != want {
			t.Fatalf("got %d and %v", got, ok)
		}
	})
}
