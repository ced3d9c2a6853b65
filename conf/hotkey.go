package conf

import (
	"slices"
	"time"

	"keyway/hotkey"
)

const (
	maxGuards    = 256
	minCopyLife  = 100 * time.Millisecond
	maxCopyLife  = time.Hour
	maxMissLease = 10 * time.Second
)

func hotKeyFields(s *hotkey.Settings) fields {
	return fields{
		"mode":        oneOf(&s.Mode, byName(hotkey.Off, hotkey.Detect, hotkey.Split, hotkey.Cache)),
		"rate":        number(&s.Rate, 1, maxNumber),
		"min_rate":    number(&s.MinRate, 1, maxNumber),
		"share":       percentage(&s.Share),
		"bandwidth":   byteSize(&s.BytesPerSecond),
		"shard_time":  percentage(&s.ShardTime),
		"cool_after":  durationWithin(&s.CoolAfter, time.Millisecond, time.Hour),
		"exclude":     list(&s.Exclude, nonEmptyText),
		"copy_life":   durationWithin(&s.CopyLife, minCopyLife, maxCopyLife),
		"copy_budget": byteSize(&s.CopyBudgetBytes),
		"refill_rate": byteSize(&s.RefillBytesPerSecond),
		"database":    number(&s.Database, 1, maxNumber),
		"cache_size":  byteSize(&s.CacheBytes),
		"big_size":    byteSize(&s.BigBytes),
		"big_members": number(&s.BigMembers, 1, maxNumber),
	}
}

func protections(target *[]hotkey.Protection) decoder {
	return list(target, func(protection *hotkey.Protection) decoder {
		return func(s setting) error {
			err := fields{
				"prefix":     nonEmptyText(&protection.Prefix),
				"ttl_jitter": percentage(&protection.TTLJitter),
				"miss_lease": durationWithin(&protection.MissLease, time.Millisecond, maxMissLease),
			}.decode(s)
			switch {
			case err != nil:
				return err
			case protection.Prefix == "":
				return s.at("prefix").errorf("missing; give the start of the cached keys' names")
			case slices.ContainsFunc(*target, func(other hotkey.Protection) bool { return other.Prefix == protection.Prefix }):
				return s.at("prefix").errorf("is listed twice")
			case len(*target) == maxGuards:
				return s.errorf("at most %d prefixes can be protected", maxGuards)
			}
			return nil
		}
	})
}
