package hashtable_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"keyway/backend/internal/container/hashtable"
)

type item struct{ key []byte }

func (i *item) Key() []byte { return i.key }

func key(number int) []byte { return strconv.AppendInt(nil, int64(number), 10) }

func TestATableBehavesLikeAMapAsItGrowsAndShrinks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var table hashtable.Table[*item]
	model := map[int]*item{}
	for _, addPercent := range []int{90, 5, 60, 0} {
		for range 150_000 {
			number := random.IntN(12_000)
			if table.Find(key(number)) != model[number] {
				t.Fatalf("Find(%d) disagrees with the model", number)
			}
			switch fresh := (&item{key(number)}); {
			case random.IntN(100) >= addPercent:
				if table.Delete(key(number)) != model[number] {
					t.Fatalf("Delete(%d) disagrees with the model", number)
				}
				delete(model, number)
			case model[number] == nil:
				table.Add(fresh)
				model[number] = fresh
			default:
				table.Replace(fresh)
				model[number] = fresh
			}
		}
		seen := 0
		for range table.All() {
			seen++
		}
		if seen != len(model) || table.Len() != len(model) {
			t.Fatalf("All yields %d and Len is %d, want %d", seen, table.Len(), len(model))
		}
	}
	if table.MemoryBytes() > 1024 {
		t.Errorf("%d entries still take %d bytes", table.Len(), table.MemoryBytes())
	}
}

func TestAScanMeetsEveryLastingEntryWhileTheTableIsResized(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 2))
		var table hashtable.Table[*item]
		lasting := 1 + random.IntN(200)
		resize := func(length int) {
			for table.Len() < length {
				table.Add(&item{key(table.Len())})
			}
			for table.Len() > length {
				table.Delete(key(table.Len() - 1))
			}
		}
		seen := map[string]bool{}
		for cursor, started := uint64(0), false; cursor != 0 || !started; started = true {
			resize(lasting + random.IntN(1<<random.IntN(12)))
			cursor = table.Scan(cursor, 3, func(i *item) { seen[string(i.key)] = true })
		}
		for number := range lasting {
			if !seen[string(key(number))] {
				t.Fatalf("seed %d: the scan missed %d", seed, number)
			}
		}
	}
}

func TestRandomDrawsEveryEntryAboutEquallyOften(t *testing.T) {
	const entries, drawsEach = 300, 1000
	var table hashtable.Table[*item]
	for number := range entries {
		table.Add(&item{key(number)})
	}
	draws := map[*item]int{}
	for range entries * drawsEach {
		draws[table.Random()]++
	}
	for entry := range table.All() {
		if count := draws[entry]; count < drawsEach/3 || count > drawsEach*3/2 {
			t.Errorf("%s was drawn %d times, want about %d", entry.key, count, drawsEach)
		}
	}
}
