package zset

import (
	"bytes"
	"strconv"
	"unsafe"

	"keyway/backend/internal/container/room"
	"keyway/internal/redis/listpack"
	"keyway/internal/redis/resp"
)

// packed is the small form, laid out as in Redis: member, score, member, score.
type packed struct{ pack listpack.Listpack }

func (p *packed) len() int { return p.pack.Len() / 2 }

func (p *packed) find(member []byte) (offset, rank int, found bool) {
	wanted := listpack.Text(member)
	for offset = listpack.First; offset < p.pack.End(); rank++ {
		entry, next := p.pack.At(offset)
		if entry.Equal(wanted) {
			return offset, rank, true
		}
		offset = p.pack.Next(next)
	}
	return 0, 0, false
}

// scoreAt returns the score of the member at offset.
func (p *packed) scoreAt(offset int) float64 {
	entry, _ := p.pack.At(p.pack.Next(offset))
	return decodeScore(entry)
}

func decodeScore(entry listpack.Entry) float64 {
	if integer, ok := entry.Int(); ok {
		return float64(integer)
	}
	text := entry.Bytes(nil)
	score, _ := strconv.ParseFloat(unsafe.String(unsafe.SliceData(text), len(text)), 64) // insert wrote it.
	return score
}

func (p *packed) insert(member []byte, score float64) {
	if p.pack == nil {
		p.pack = listpack.New(0)
	}
	if score == 0 {
		score = 0 // Redis packs -0 as an integer, which has no sign.
	}
	// From the end, since members mostly arrive in order: by time, or from another set.
	var scratch [32]byte
	offset := p.pack.End()
	for offset > listpack.First {
		previous := p.pack.Skip(offset, -2)
		other, _ := p.pack.At(previous)
		if otherScore := p.scoreAt(previous); otherScore < score || otherScore == score && bytes.Compare(other.Bytes(scratch[:]), member) < 0 {
			break
		}
		offset = previous
	}
	p.pack = p.pack.Insert(offset, listpack.Text(member), listpack.Text(resp.FormatDouble(scratch[:0], score)))
}

func (p *packed) remove(member []byte) bool {
	offset, _, found := p.find(member)
	if found {
		p.pack = room.Compact(p.pack.Delete(offset, 2))
	}
	return found
}

func (p *packed) removeSpan(span Span) {
	p.pack = room.Compact(p.pack.Delete(p.pack.Offset(2*span.From), 2*span.Len()))
}

func (p *packed) each(span Span, direction Direction, visit func([]byte, float64) bool) {
	first, stride := span.From, 2
	if direction == Descending {
		first, stride = span.To-1, -2
	}
	var scratch []byte
	offset := p.pack.Offset(2 * first)
	for remaining := span.Len(); ; offset = p.pack.Skip(offset, stride) {
		member, next := p.pack.At(offset)
		score, _ := p.pack.At(next)
		if member.IsInt() && scratch == nil {
			scratch = make([]byte, listpack.MaxIntDigits)
		}
		if remaining--; !visit(member.Bytes(scratch), decodeScore(score)) || remaining == 0 {
			return
		}
	}
}
