package conf

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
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

func guards(target *[]hotkey.Guard) decoder {
	return list(target, func(guard *hotkey.Guard) decoder {
		return func(s setting) error {
			err := fields{
				"prefix":     nonEmptyText(&guard.Prefix),
				"ttl_jitter": percentage(&guard.TTLJitter),
				"miss_lease": durationWithin(&guard.MissLease, time.Millisecond, maxMissLease),
			}.decode(s)
			switch {
			case err != nil:
				return err
			case guard.Prefix == "":
				return s.at("prefix").errorf("missing; give the start of the cached keys' names")
			case slices.ContainsFunc(*target, func(other hotkey.Guard) bool { return other.Prefix == guard.Prefix }):
				return s.at("prefix").errorf("is listed twice")
			case len(*target) == maxGuards:
				return s.errorf("at most %d prefixes can be protected", maxGuards)
			}
			return nil
		}
	})
}

func percentage(target *float64) decoder {
	return scalar(target, func(text string) (float64, error) {
		digits, marked := strings.CutSuffix(text, "%")
		if value, err := strconv.ParseFloat(strings.TrimSpace(digits), 64); marked && err == nil && value > 0 && value <= 100 {
			return value / 100, nil
		}
		return 0, fmt.Errorf("%s is not a percentage above 0 and up to 100 with its sign, such as 10%%", shown(text))
	})
}

func durationWithin(target *time.Duration, shortest, longest time.Duration) decoder {
	return scalar(target, func(text string) (time.Duration, error) {
		if value, err := time.ParseDuration(text); err == nil && value >= shortest && value <= longest {
			return value, nil
		}
		return 0, fmt.Errorf("%s is not a duration from %v to %v with its unit", shown(text), shortest, longest)
	})
}

func byteSize(target *int) decoder { return scalar(target, ParseByteSize) }

// ParseByteSize reads a size such as 64mb. The units are Redis's powers of 1024, in any letter case.
func ParseByteSize(text string) (int, error) {
	lower := strings.ToLower(text)
	digits := strings.TrimRight(lower, "kmgb")
	unit := map[string]int{"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}[lower[len(digits):]]
	if count, err := strconv.Atoi(strings.TrimSpace(digits)); err == nil && unit > 0 && count > 0 && count <= math.MaxInt/2/unit {
		return count * unit, nil
	}
	return 0, fmt.Errorf("%s is not a whole number above 0 with one of the units b, kb, mb and gb", shown(text))
}
