package slab

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"
)

func TestASlabIsExactlyAPage(t *testing.T) {
	if size := unsafe.Sizeof(slab{}); size != slabBytes {
		t.Errorf("a slab has %d bytes", size)
	}
}

func TestRecordsKeepTheirBytesWhileOthersComeAndGo(t *testing.T) {
	type held struct{ record, want []byte }
	var pool Pool
	var all []held
	random := rand.New(rand.NewPCG(1, 1))
	for _, count := range []int{40_000, 100, 60_000, 30_000, 0} {
		for len(all) != count {
			if isGrowing := len(all) < count; len(all) == 0 || isGrowing == (random.IntN(4) > 0) {
				record := pool.Take(MinBytes + stepBytes*random.IntN((MaxBytes-MinBytes)/stepBytes+1))
				want := bytes.Repeat([]byte{byte(random.Uint32())}, len(record))
				copy(record, want)
				all = append(all, held{record, want})
				continue
			}
			chosen := &all[random.IntN(len(all))]
			if pool.Free(&chosen.record[0]); !bytes.Equal(chosen.record, chosen.want) {
				t.Fatalf("a record is %x, want %x", chosen.record, chosen.want)
			}
			*chosen, all = all[len(all)-1], all[:len(all)-1]
		}
		runtime.GC() // Only its records keep a full slab alive.
	}
	if slack := pool.SlackBytes(); slack != minSpares*slabBytes {
		t.Errorf("an empty pool holds %d bytes, want only its fewest spares", slack)
	}
}

func TestReplacingRecordsByThoseOfAnotherSizeAllocatesNothing(t *testing.T) {
	var pool Pool
	records := make([]*byte, 20_000)
	for i := range records {
		records[i] = &pool.Take(MaxBytes)[0]
	}
	size := MaxBytes
	allocations := testing.AllocsPerRun(3, func() {
		size -= stepBytes
		for i, old := range records {
			records[i] = &pool.Take(size)[0]
			pool.Free(old)
		}
	})
	const forStacks = 5
	if allocations > forStacks {
		t.Errorf("%v allocations for %d records", allocations, len(records))
	}
}
