package lua_test

import (
	"maps"
	"testing"

	"pgregory.net/rapid"

	"keyway/internal/redis/lua"
)

func TestTableBehavesAsAMap(t *testing.T) {
	keys := rapid.OneOf(
		rapid.Map(rapid.IntRange(-1, 40), lua.Int),
		rapid.Map(rapid.SampledFrom([]float64{0.5, 1 << 30, 1 << 31, 1 << 53}), lua.Number),
		rapid.Map(rapid.StringMatching(`[a-e]{0,2}`), lua.String),
	)
	rapid.Check(t, func(t *rapid.T) {
		table, model := &lua.Table{}, map[string]lua.Value{}
		set := func(key, value lua.Value) {
			table.Set(nil, key, value)
			if model[key.String()] = value; value.IsNil() {
				delete(model, key.String())
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set":    func(t *rapid.T) { set(keys.Draw(t, "key"), lua.Int(rapid.Int().Draw(t, "value"))) },
			"remove": func(t *rapid.T) { set(keys.Draw(t, "key"), lua.Nil()) },
			"append": func(t *rapid.T) {
				for i := range rapid.IntRange(1, 20).Draw(t, "count") {
					set(lua.Int(table.Len()+1), lua.Int(i))
				}
			},
			"traverse and remove": func(t *rapid.T) {
				before, seen := maps.Clone(model), map[string]lua.Value{}
				for key, value, _ := table.Next(0); !key.IsNil(); {
					if _, again := seen[key.String()]; again || !table.Get(key).Is(value) {
						t.Fatalf("key %v came twice, or with a wrong value", key)
					}
					if seen[key.String()] = value; rapid.Bool().Draw(t, "remove") {
						set(key, lua.Nil())
					}
					cursor, _ := table.After(key)
					key, value, _ = table.Next(cursor)
				}
				if !maps.Equal(before, seen) {
					t.Fatalf("saw %v of %v", seen, before)
				}
			},
			"": func(t *rapid.T) {
				if key := keys.Draw(t, "probe"); !table.Get(key).Is(model[key.String()]) {
					t.Fatalf("key %v holds %v, not %v", key, table.Get(key), model[key.String()])
				}
				if length := table.Len(); length > 0 && table.At(length).IsNil() || !table.At(length+1).IsNil() {
					t.Fatalf("%d is no border", length)
				}
			},
		})
	})
}
