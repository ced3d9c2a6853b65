package router

import "slices"

const (
	slotsPerBlock = 128
	// severalOwners marks a block that has to be looked up slot by slot.
	severalOwners = ^owner(0)
)

// slotBlocks is the owner of each run of slots that has only one. It stays in the
// processor's cache, where the whole table of 32 KB does not.
type slotBlocks [slotCount / slotsPerBlock]owner

// setOwners is the only place that writes the owner table.
func (p *Placement) setOwners(owners []owner) {
	p.owners, p.blocks = owners, slotBlocks{}
	if p.spec.Strategy != Slot {
		return
	}
	for i := range p.blocks {
		block := owners[i*slotsPerBlock:][:slotsPerBlock]
		if p.blocks[i] = block[0]; slices.Min(block) != slices.Max(block) {
			p.blocks[i] = severalOwners
		}
	}
}

func (p *Placement) slotOwner(slot int) owner {
	if only := p.blocks[slot/slotsPerBlock]; only != severalOwners {
		return only
	}
	return p.owners[slot]
}
