package peers

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pubsub"
)

const sender, receiver = "from/1", "to/1"

func keysOf(count int) *claim.Keys {
	keys := claim.Keys{Shards: []string{"a"}}
	for i := range count {
		keys.Hashes = append(keys.Hashes, claim.HashOf(binary.AppendUvarint(nil, uint64(i))))
	}
	return claim.Index(keys)
}

func claimOf(clock uint64, keys *claim.Keys, granted bool) claim.Claim {
	return claim.Claim{Stamp: claim.Stamp{Clock: clock, Proxy: sender}, Keys: keys, Granted: granted}
}

func samples() []claim.Message {
	whole, recovery := claim.Index(claim.Keys{Scope: claim.WholePool, ReadOnly: true}), claim.Index(claim.Keys{Scope: claim.Recovery})
	return []claim.Message{
		{Kind: claim.Request, Claim: claimOf(1, keysOf(2), false)},
		{Kind: claim.Request, Claim: claimOf(1<<63, whole, false)},
		{Kind: claim.Narrow, Claim: claimOf(300, keysOf(1), true)},
		{Kind: claim.Release, Claim: claimOf(7, nil, false)},
		{Kind: claim.Agree, Claim: claim.Claim{Stamp: claim.Stamp{Clock: 8, Proxy: receiver}}},
		{Kind: claim.Kill, Claim: claim.Claim{Stamp: claim.Stamp{Clock: 8, Proxy: receiver}}},
		{Kind: claim.Sync, Claim: claimOf(0, nil, false)},
		{Kind: claim.Sync, Claim: claimOf(9, nil, false), Claims: []claim.Claim{claimOf(3, keysOf(3), true), claimOf(4, recovery, false)}},
	}
}

func readFrame(stream []byte) (frame, error) {
	data, err := nextFrame(bufio.NewReaderSize(bytes.NewReader(stream), readBufferBytes))
	if err != nil {
		return frame{}, err
	}
	return decode(data, sender, receiver)
}

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	for _, sent := range append(samples(), claim.Message{Kind: claim.Request, Claim: claimOf(2, keysOf(claim.MaxListed), false)}) {
		if got, err := readFrame(appendMessage(nil, sent)); err != nil || !reflect.DeepEqual(got.message, sent) {
			t.Errorf("a message of kind %d with the stamp %v arrives as another, with error %v", sent.Kind, sent.Stamp, err)
		}
	}
	counts := []pubsub.Count{{Kind: pubsub.ShardChannel, Name: "news", Subscribers: 300}, {}}
	if got, err := readFrame(appendReport(nil, counts)); err != nil || !slices.Equal(got.counts, counts) {
		t.Errorf("a report arrives as %v, with error %v", got.counts, err)
	}
}

// The proxies of a fleet are upgraded one at a time.
func TestVersion1KeepsItsBytes(t *testing.T) {
	keys := claim.Index(claim.Keys{ReadOnly: true, Hashes: []claim.Hash{0x0102030405060709}, Shards: []string{"ab"}})
	stream := appendMessage(nil, claim.Message{Kind: claim.Narrow, Claim: claimOf(300, keys, true)})
	stream = appendMessage(stream, claim.Message{Kind: claim.Agree, Claim: claimOf(5, nil, false)})
	const want = "00000012" + "03" + "ac02" + "0300" + "010102030405060709" + "01026162" + "000000020505" + "0000000101"
	if got := hex.EncodeToString(appendBare(stream, goodbye)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMalformedFramesAreRefused(t *testing.T) {
	tooMany := binary.AppendUvarint([]byte{byte(request), 1, 0, 0}, claim.MaxListed+1)
	for name, data := range map[string][]byte{
		"empty":                      {},
		"an unknown scope":           {byte(request), 1, 0, 9, 0, 0},
		"more hashes than bytes":     {byte(request), 1, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f, 0},
		"more hashes than are valid": append(tooMany, make([]byte, (claim.MaxListed+1)*hashBytes+1)...),
		"more shards than hashes":    {byte(request), 1, 0, 0, 0, 1, 1, 'a'},
		"a clock of 70 bits":         append(append([]byte{byte(release)}, bytes.Repeat([]byte{0xff}, 10)...), 1),
		"a byte too many":            {byte(agree), 1, 1},
		"a name past the end":        {byte(report), 0, 1, 5, 'a'},
	} {
		if _, err := decode(data, sender, receiver); !errors.Is(err, errMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	body := appendMessage(nil, samples()[0])[headerBytes:]
	for length := range body {
		if _, err := decode(body[:length], sender, receiver); !errors.Is(err, errMalformed) {
			t.Errorf("%d of %d bytes: got %v", length, len(body), err)
		}
	}
}

func TestAFramesLengthIsBoundedAndNotTrusted(t *testing.T) {
	if _, err := readFrame(binary.BigEndian.AppendUint32(nil, maxFrameBytes+1)); !errors.Is(err, errMalformed) {
		t.Errorf("a frame that is too long gives %v", err)
	}
	data, err := nextFrame(bufio.NewReader(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, maxFrameBytes), 1))))
	if !errors.Is(err, io.EOF) || cap(data) > readBufferBytes {
		t.Errorf("one byte of the longest frame takes %d, with error %v", cap(data), err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, sample := range samples() {
		f.Add(appendMessage(nil, sample)[headerBytes:])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decode(data, sender, receiver)
		if err != nil || first.message.Kind == 0 {
			return
		}
		if second, err := readFrame(appendMessage(nil, first.message)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v becomes %+v, with error %v", first, second, err)
		}
	})
}
