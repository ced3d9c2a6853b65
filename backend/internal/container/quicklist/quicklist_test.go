package quicklist

import (
	"iter"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"keyway/internal/redis/listpack"
)

func texts(entries iter.Seq[listpack.Entry]) (all []string) {
	for entry := range entries {
		all = append(all, entry.String())
	}
	return all
}

// fromEnd returns a copy of model as seen from one end.
func fromEnd(model []string, end End) []string {
	view := slices.Clone(model)
	if end == Tail {
		slices.Reverse(view)
	}
	return view
}

func checkChain(t *rapid.T, l *List, limit Limit) {
	var prev *node
	bytes := 0
	for n := l.head; n != nil; prev, n = n, n.next {
		if count := n.pack.Len(); n.prev != prev || count == 0 {
			t.Fatalf("a node with %d elements is empty or badly linked", count)
		} else if count > 1 && !limit.holds(len(n.pack)-entryOverheadBytes, count) {
			t.Fatalf("a node has %d elements in %d bytes", count, len(n.pack))
		}
		bytes += n.memoryBytes()
	}
	if l.tail != prev || l.nodeBytes != bytes || l.Packed() && l.head != l.tail {
		t.Fatalf("the list's summary is wrong: %+v, with %d bytes in nodes", l, bytes)
	}
}

func TestEditsMatchASlice(t *testing.T) {
	elements := rapid.SampledFrom([]string{"", "a", "b", "7", "-70000", strings.Repeat("m", 900), strings.Repeat("l", 9000)})
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom([]Limit{-2, -1, 0, 3, 8}).Draw(t, "limit")
		l, model := new(List), []string(nil)
		for range 120 {
			end, element := End(rapid.IntRange(0, 1).Draw(t, "end")), elements.Draw(t, "element")
			index := rapid.IntRange(0, len(model)).Draw(t, "index")
			switch operation := rapid.IntRange(0, 9).Draw(t, "operation"); {
			case operation < 4:
				l.Push(limit, end, []byte(element))
				model = fromEnd(slices.Insert(fromEnd(model, end), 0, element), end)
			case operation < 6:
				l.Insert(limit, index, []byte(element))
				model = slices.Insert(model, index, element)
			case operation == 6 && index < len(model):
				l.Set(limit, index, []byte(element))
				model[index] = element
			case operation == 7:
				l.Drop(limit, end, index)
				model = fromEnd(fromEnd(model, end)[index:], end)
			case operation == 8:
				view, want := fromEnd(model, end), 0
				for ; want < index && slices.Contains(view, element); want++ {
					at := slices.Index(view, element)
					view = slices.Delete(view, at, at+1)
				}
				if got := l.Remove(limit, end, []byte(element), index); got != want {
					t.Fatalf("removed %d, want %d", got, want)
				}
				model = fromEnd(view, end)
			default:
				l = l.Clone()
			}

			checkChain(t, l, limit)
			skip := min(index, len(model))
			got, want := texts(l.Range(end, skip, l.Len()-skip)), fromEnd(model, end)[skip:]
			if !slices.Equal(got, want) || !slices.Equal(texts(l.All()), model) {
				t.Fatalf("got %.5q, want %.5q", texts(l.All()), model)
			}
			if skip < len(model) && (l.At(skip).String() != model[skip] || l.Peek(end).String() != fromEnd(model, end)[0]) {
				t.Fatalf("At(%d) or Peek(%d) is wrong in %.5q", skip, end, model)
			}
		}
	})
}

func TestAListIsPackedAgainOnlyAtHalfTheLimit(t *testing.T) {
	const limit = 8
	var l List
	for l.Len() <= limit {
		l.Push(limit, Tail, []byte("x"))
		if want := l.Len() <= limit; l.Packed() != want {
			t.Fatalf("growing: Packed() = %v at %d elements", l.Packed(), l.Len())
		}
	}
	for l.Len() > 1 {
		l.Drop(limit, Tail, 1)
		if want := l.Len() <= limit/2; l.Packed() != want {
			t.Fatalf("shrinking: Packed() = %v at %d elements", l.Packed(), l.Len())
		}
	}
}
