package router

// Owner returns the index of the shard that owns a partition, which must be below [Placement.Partitions].
func (p *Placement) Owner(partition int) int { return int(p.owners[partition]) }
