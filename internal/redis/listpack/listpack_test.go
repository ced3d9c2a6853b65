package listpack

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func build(texts ...string) Listpack {
	p := New(0)
	for _, text := range texts {
		p = p.Append(Text([]byte(text)))
	}
	return p
}

func forwards(p Listpack) (texts []string) {
	for entry := range p.All() {
		texts = append(texts, entry.String())
	}
	return texts
}

func backwards(p Listpack) (texts []string) {
	for offset := p.End(); offset > First; {
		offset = p.Prev(offset)
		entry, _ := p.At(offset)
		texts = append(texts, entry.String())
	}
	slices.Reverse(texts)
	return texts
}

// boundaryTexts lie on both sides of every change of encoding.
func boundaryTexts() []string {
	texts := []string{"", "-0", "007", "+1", "9223372036854775808", strconv.Itoa(math.MinInt64), strconv.Itoa(math.MaxInt64)}
	for _, width := range []int{0, 7, 12, 15, 23, 31} {
		for _, number := range []int{1<<width - 1, 1 << width, -1 << width, -1<<width - 1} {
			texts = append(texts, strconv.Itoa(number))
		}
	}
	for _, length := range []int{63, 64, 125, 126, 4095, 4096, 16377, 16378, 16379} {
		texts = append(texts, strings.Repeat("x", length))
	}
	return texts
}

func TestEditsMatchASlice(t *testing.T) {
	text := rapid.SampledFrom(boundaryTexts())
	rapid.Check(t, func(t *rapid.T) {
		p, model := New(0), []string(nil)
		for range 30 {
			index := rapid.IntRange(0, len(model)).Draw(t, "index")
			count := rapid.IntRange(0, min(2, len(model)-index)).Draw(t, "count")
			added := rapid.SliceOfN(text, 0, 3).Draw(t, "added")
			p = p.Splice(p.Offset(index), count, slices.Collect(build(added...).All())...).Compact()
			model = slices.Replace(model, index, index+count, added...)

			if _, err := Parse(p); err != nil {
				t.Fatal(err)
			}
			if p.Len() != len(model) || !slices.Equal(forwards(p), model) || !slices.Equal(backwards(p), model) {
				t.Fatalf("got %.20q, want %.20q", forwards(p), model)
			}
			wanted := text.Draw(t, "wanted")
			offset, found := p.Find(Text([]byte(wanted)), 1)
			if at := slices.Index(model, wanted); found != (at >= 0) || found && offset != p.Offset(at) {
				t.Fatalf("Find(%.20q) = %d, %v; its index is %d", wanted, offset, found, at)
			}
			middle := p.Offset(len(model) / 2)
			if joined := New(0).AppendRange(p, First, middle).AppendRange(p, middle, p.End()); !bytes.Equal(joined, p) {
				t.Fatal("joining the halves gave other bytes")
			}
		}
	})
}

func TestCountBeyondTheHeaderIsFoundByWalking(t *testing.T) {
	p := New(0)
	for i := range int64(70_000) {
		p = p.Append(Int(i))
	}
	if p = p.Delete(First, 10_000); p.Len() != 60_000 {
		t.Errorf("Len() = %d, want 60000", p.Len())
	}
}

func TestParseRejectsDamage(t *testing.T) {
	for name, data := range map[string]string{
		"too short":         "\x06\x00\x00\x00\x00\x00",
		"wrong size":        "\x08\x00\x00\x00\x00\x00\xff",
		"no terminator":     "\x07\x00\x00\x00\x00\x00\x00",
		"wrong count":       "\x09\x00\x00\x00\x02\x00\x05\x01\xff",
		"wrong back-length": "\x09\x00\x00\x00\x01\x00\x05\x02\xff",
		"early terminator":  "\x09\x00\x00\x00\x01\x00\xff\x01\xff",
		"cut length":        "\x09\x00\x00\x00\x01\x00\xf0\x01\xff",
		"huge length":       "\x0d\x00\x00\x00\x01\x00\xf0\xff\xff\xff\xff\x01\xff",
	} {
		if _, err := Parse([]byte(data)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzWhatParseAcceptsReadsTheSameBothWays(f *testing.F) {
	f.Add([]byte(build("a", "1", "-5000", "1234567890123", strings.Repeat("x", 200))))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := Parse(data); err == nil && !slices.Equal(forwards(p), backwards(p)) {
			t.Fatalf("%q against %q", forwards(p), backwards(p))
		}
	})
}
