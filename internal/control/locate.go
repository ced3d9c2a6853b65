package control

// Location says where a key lives, and why.
type Location struct {
	Key     string `json:"key"`
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address"`
	// Partition is -1 if a route pins the key to its shard.
	Partition int `json:"partition"`
	// Route is the last prefix that matched, and Hashed the part of the key that decided.
	Route  string `json:"route,omitempty"`
	Hashed string `json:"hashed"`
}

// Locate finds a key, and follows the routes that lead to other pools.
func (p *Plane) Locate(pool, key string) (Location, error) {
	location := Location{Key: key, Pool: pool}
	for location.Shard == "" {
		pool, err := p.Pool(location.Pool)
		if err != nil {
			return location, err
		}
		config, record := pool.Served()
		found := record.Placement.Locate([]byte(location.Key))
		if found.Route != "" {
			location.Route = found.Route
		}
		location.Pool, location.Shard, location.Partition, location.Hashed = found.Pool, found.Shard, found.Partition, string(found.Hashed)
		for _, shard := range config.Shards {
			if shard.Name == found.Shard {
				location.Pool, location.Address = config.Name, shard.Primary.String()
			}
		}
	}
	return location, nil
}
