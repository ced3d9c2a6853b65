package router

import "fmt"

// FromSlots returns a placement of the slot strategy whose owners were chosen
// elsewhere, as by a Redis Cluster. owners has an index into spec.Shards for each slot.
func FromSlots(spec Spec, owners []int, epoch uint64) (*Placement, error) {
	p, err := newUnowned(spec, epoch)
	if err != nil {
		return nil, err
	}
	if spec.Strategy != Slot || len(owners) != slotCount {
		return nil, fmt.Errorf("got %d owners under the %s strategy, and need %d under slot", len(owners), spec.Strategy, slotCount)
	}
	table := make([]owner, slotCount)
	for slot, index := range owners {
		if index < 0 || index >= len(spec.Shards) {
			return nil, fmt.Errorf("slot %d belongs to shard %d, and there are %d", slot, index, len(spec.Shards))
		}
		table[slot] = owner(index)
	}
	p.setOwners(table)
	return p, nil
}
