package rdb

import (
	"math"
	"slices"
	"strconv"

	"keyway/internal/redis/listpack"
)

// Elements reads a list or a set of any type. An element is valid during the
// call to visit, and means nothing if the reader ends up with a fault.
func (r *Reader) Elements(valueType Type, visit func(element []byte)) {
	switch valueType {
	case TypeList, TypeSet:
		for range r.Each() {
			visit(r.String())
		}
	case TypeListZiplist, TypeHashZiplist, TypeSortedSetZiplist:
		r.ziplist(visit)
	case TypeListZiplists:
		for range r.Each() {
			r.ziplist(visit)
		}
	case TypeSetListpack, TypeHashListpack, TypeSortedSetListpack:
		r.listpackElements(visit)
	case TypeListListpacks:
		for range r.Each() {
			r.listNode(visit)
		}
	case TypeSetIntset:
		r.intset(visit)
	default:
		r.Fail()
	}
}

// pairs is [Reader.Elements] for a hash without deadlines.
func (r *Reader) pairs(valueType Type, visit func(field, value []byte)) {
	if valueType == TypeHash {
		for range r.Each() {
			visit(r.String(), r.String())
		}
		return
	}
	var field []byte
	awaitsValue := false
	r.Elements(valueType, func(element []byte) {
		if awaitsValue {
			visit(field, element)
		} else {
			field = append(field[:0], element...)
		}
		awaitsValue = !awaitsValue
	})
	if awaitsValue {
		r.Fail()
	}
}

// Scored is [Reader.Elements] for a sorted set. It never yields NaN.
func (r *Reader) Scored(valueType Type, visit func(member []byte, score float64)) {
	checked := func(member []byte, score float64) {
		if math.IsNaN(score) {
			r.Fail()
			return
		}
		visit(member, score)
	}
	switch valueType {
	case TypeSortedSet:
		for range r.Each() {
			checked(r.String(), r.Double())
		}
	case TypeSortedSetText:
		for range r.Each() {
			checked(r.String(), r.textDouble())
		}
	default:
		r.pairs(valueType, func(member, score []byte) { checked(member, parseScore(score)) })
	}
}

func parseScore(text []byte) float64 {
	score, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return math.NaN()
	}
	return score
}

func (r *Reader) textDouble() float64 {
	const notANumber, positiveInfinity, negativeInfinity = 253, 254, 255
	switch length := r.Byte(); length {
	case notANumber:
		return math.NaN()
	case positiveInfinity:
		return math.Inf(1)
	case negativeInfinity:
		return math.Inf(-1)
	default:
		return parseScore(r.Raw(uint64(length)))
	}
}

func (r *Reader) listpackElements(visit func([]byte)) {
	scratch := r.room(listpack.MaxIntDigits)
	for entry := range r.Listpack().All() {
		visit(entry.Bytes(scratch))
	}
}

// A node of [TypeListListpacks] is one bare element, or a listpack of them.
const plainNode, packedNode = 1, 2

func (r *Reader) listNode(visit func([]byte)) {
	switch r.Length() {
	case plainNode:
		visit(r.String())
	case packedNode:
		r.listpackElements(visit)
	default:
		r.Fail()
	}
}

// intset reads: width (uint32) | count (uint32) | ascending integers.
func (r *Reader) intset(visit func([]byte)) {
	set := NewReader(r.String())
	width, count := set.littleEndian(4), set.littleEndian(4)
	if !slices.Contains([]uint64{2, 4, 8}, width) || width*count != uint64(len(set.rest)) {
		r.Fail()
		return
	}
	scratch := make([]byte, 0, listpack.MaxIntDigits)
	for range count {
		visit(strconv.AppendInt(scratch, set.signed(width), 10))
	}
}
