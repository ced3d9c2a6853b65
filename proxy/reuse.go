package proxy

// reuse takes the last item off a free list, or makes one. It clears the slot, which
// would otherwise keep alive an item that has grown too large to be put back.
func reuse[Item any](free *[]*Item) *Item {
	last := len(*free) - 1
	if last < 0 {
		return new(Item)
	}
	item := (*free)[last]
	(*free)[last], *free = nil, (*free)[:last]
	return item
}
