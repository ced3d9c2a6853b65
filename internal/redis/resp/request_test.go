package resp_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
)

// parseInPieces feeds a stream as a connection would, in a buffer that moves.
func parseInPieces(stream []byte, pieceSize func() int) (requests [][]string, err error) {
	var parser resp.RequestParser
	var held []byte
	for len(stream) > 0 {
		size := min(pieceSize(), len(stream))
		held, stream = slices.Concat(held, stream[:size]), stream[size:]
		for {
			args, size, err := parser.Parse(held, nil)
			if err != nil {
				return requests, err
			}
			if size == 0 {
				break
			}
			if parser.Canonical() != bytes.Equal(held[:size], resp.AppendCommand(nil, args...)) {
				return requests, errors.New("Canonical is wrong about " + string(held[:size]))
			}
			var words []string
			for _, arg := range args {
				words = append(words, string(arg))
			}
			requests, held = append(requests, words), held[size:]
		}
	}
	return requests, nil
}

func whole() int { return 1 << 30 }

func equalRequests(a, b [][]string) bool { return slices.EqualFunc(a, b, slices.Equal) }

func randomText(random *rand.Rand) string {
	const alphabet = "ab\r\n$*-0 \"'\\\x00\xff"
	text := make([]byte, random.IntN(1+random.IntN(130)))
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func TestRequestsSurviveAnyCutsInEitherForm(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var stream []byte
		want := make([][]string, 1+random.IntN(8))
		for i := range want {
			for range random.IntN(12) {
				want[i] = append(want[i], randomText(random))
			}
			if random.IntN(4) > 0 {
				stream = resp.AppendCommand(stream, want[i]...)
				continue
			}
			for _, word := range want[i] {
				stream = append(resp.AppendQuoted(stream, word), ' ')
			}
			stream = append(stream, "\r\n"[random.IntN(2):]...)
		}
		longest := 1 + random.IntN(40)
		got, err := parseInPieces(stream, func() int { return 1 + random.IntN(longest) })
		if err != nil || !equalRequests(got, want) {
			t.Fatalf("seed %d: got %q and %v, want %q", seed, got, err, want)
		}
	}
}

func TestMalformedRequestsGetRedissErrors(t *testing.T) {
	for stream, want := range map[string]string{
		"*x\r\n":                               "invalid multibulk length",
		"*01\r\n":                              "invalid multibulk length",
		"*2147483648\r\n":                      "invalid multibulk length",
		"*1\r\n+OK\r\n":                        "expected '$', got '+'",
		"*1\r\n$-1\r\n":                        "invalid bulk length",
		"*1\r\n$536870913\r\n":                 "invalid bulk length",
		"GET \"a\"b\r\n":                       "unbalanced quotes in request",
		"GET 'a\r\n":                           "unbalanced quotes in request",
		strings.Repeat("a", 65537):             "too big inline request",
		"*" + strings.Repeat("1", 65537):       "too big mbulk count string",
		"*1\r\n$" + strings.Repeat("1", 65537): "too big bulk count string",
	} {
		if _, err := parseInPieces([]byte(stream), func() int { return 1000 }); !errors.Is(err, resp.ProtocolError(want)) {
			t.Errorf("%.30q: got %v, want %s", stream, err, want)
		}
	}
}

// Quadratic work here would take hours.
func TestALongRequestThatTricklesInIsNotParsedAgainAndAgain(t *testing.T) {
	stream := resp.AppendCommand(nil, slices.Repeat([]string{"x"}, 1_000_000)...)
	var parser resp.RequestParser
	for end := 1; end < len(stream); end += 3 {
		if _, size, err := parser.Parse(stream[:end], nil); size != 0 || err != nil {
			t.Fatalf("at %d: size %d, error %v", end, size, err)
		}
	}
	if args, _, _ := parser.Parse(stream, nil); len(args) != 1_000_000 {
		t.Fatalf("got %d arguments", len(args))
	}
}

func FuzzRequestsParseAlikeHoweverTheyAreCut(f *testing.F) {
	for _, seed := range []string{
		"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", "SET k \"a\\x41\" 'b'\n", "*-1\r\n*0\r\n\r\n", "*1\r\n$1\r\nabc*1\rx$0\r\n\r\n", "*1\r\n$01\r\n",
	} {
		f.Add([]byte(seed), uint8(1))
	}
	f.Fuzz(func(t *testing.T, stream []byte, pieceSize uint8) {
		if len(stream) > resp.MaxInlineBytes { // Past it, as in Redis, the error depends on what has arrived.
			t.Skip()
		}
		want, wantErr := parseInPieces(stream, whole)
		got, err := parseInPieces(stream, func() int { return 1 + int(pieceSize) })
		if _, isProtocolError := errors.AsType[resp.ProtocolError](err); err != nil && !isProtocolError {
			t.Fatal(err)
		}
		if !equalRequests(got, want) || !errors.Is(err, wantErr) {
			t.Fatalf("in pieces %q and %v, but whole %q and %v", got, err, want, wantErr)
		}
	})
}
