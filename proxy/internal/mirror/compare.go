package mirror

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// judge counts the mirror's reply to a command that succeeded on the first pool.
func (t *Tally) judge(copied Copy, got resp.Value) {
	want, err := resp.Decode(copied.Reply)
	cut := copied.KeptKeys != nil
	if cut && copied.Spec.Merge == command.MergeArray {
		all := want
		want.Elements = nil
		for _, number := range copied.KeptKeys {
			var element resp.Value
			if number < len(all.Elements) {
				element = all.Elements[number]
			}
			want.Elements = append(want.Elements, element)
		}
	}
	switch {
	case got.Err() != nil:
		t.differs(copied, want, got)
	case err != nil || mayVary(copied) || cut && copied.Spec.Merge == command.MergeSum:
		t.Count(Uncompared, 1)
	case slices.Equal(comparableForm(copied.Spec, want), comparableForm(copied.Spec, got)):
		t.Count(Matched, 1)
	default:
		t.differs(copied, want, got)
	}
}

// mayVary reports whether two servers with the same data may answer differently: by their
// clocks, by chance, or by how they store it. Scripts and modules may do so for all we know.
func mayVary(copied Copy) bool {
	spec := copied.Spec
	switch name := spec.Name; {
	case spec.ID == command.Other, spec.Flags.Has(command.Module), spec.Group == "scripting":
		return true
	case spec.Group == "stream": // An entry's ID is a time.
		return name != "xlen"
	case spec.Group == "geo":
		return slices.ContainsFunc(copied.Args()[2:], func(arg []byte) bool { return command.Is(arg, "any") })
	case strings.HasSuffix(name, "ttl"), strings.HasSuffix(name, "expiretime"), strings.HasSuffix(name, "scan"),
		strings.HasPrefix(name, "object|"), strings.HasPrefix(name, "memory|"):
		return true
	}
	return slices.Contains([]string{"spop", "srandmember", "hrandfield", "zrandmember", "dump", "arinfo", "pfdebug"}, spec.Name)
}

// comparableForm is the same for replies that mean the same, in either protocol.
func comparableForm(spec *command.Spec, reply resp.Value) []string {
	form := leaves(nil, reply)
	switch spec.Name {
	case "hgetall":
		var pairs []string
		for pair := range slices.Chunk(form, 2) {
			pairs = append(pairs, strconv.Itoa(len(pair[0]))+" "+strings.Join(pair, ""))
		}
		form = pairs
		slices.Sort(form)
	case "hkeys", "hvals", "smembers", "sinter", "sunion", "sdiff", "sort", "sort_ro",
		"geosearch", "georadius", "georadius_ro", "georadiusbymember", "georadiusbymember_ro":
		slices.Sort(form)
	}
	return form
}

// nullLeaf stands for a null among strings. A value that spelt it could hide one difference.
const nullLeaf = "\x00keyway: null\x00"

// leaves appends the scalars of a reply as text. RESP2 and RESP3 differ only in their types and nesting.
func leaves(dst []string, v resp.Value) []string {
	switch {
	case v.Null:
		return append(dst, nullLeaf)
	case v.Kind == resp.KindInt || v.Kind == resp.KindBool:
		return append(dst, strconv.FormatInt(v.Int, 10))
	case !isAggregate(v):
		return append(dst, v.String())
	}
	for _, element := range v.Elements {
		dst = leaves(dst, element)
	}
	return dst
}

func isAggregate(v resp.Value) bool {
	return v.Kind == resp.KindArray || v.Kind == resp.KindMap || v.Kind == resp.KindSet
}

// outline describes a reply without any value in it. An error's text may quote one, so only its code is given.
func outline(v resp.Value) string {
	switch {
	case v.Raw == nil:
		return "not kept"
	case v.Null:
		return "null"
	case v.Err() != nil:
		code, _, _ := strings.Cut(v.String(), " ")
		if code == "" || len(code) > maxErrorCodeBytes || strings.ContainsFunc(code, func(r rune) bool { return r < 'A' || r > 'Z' }) {
			return "error"
		}
		return "error " + code
	case isAggregate(v):
		return fmt.Sprintf("%d-element list", len(leaves(nil, v)))
	case v.Kind == resp.KindInt || v.Kind == resp.KindBool:
		return "integer"
	}
	return fmt.Sprintf("%d-byte string", len(v.Text))
}
