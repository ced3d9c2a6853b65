package settings

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

type text struct{ value *string }

func (t text) String() string { return *t.value }

func (t text) Set(value string) error {
	*t.value = value
	return nil
}

type fileName text

func (f fileName) String() string { return *f.value }

func (f fileName) Set(value string) error {
	if !filepath.IsLocal(value) || filepath.Base(value) != value || value == "." {
		return errors.New("argument can't be a path, just a filename")
	}
	*f.value = value
	return nil
}

type boolean struct{ value *bool }

func (b boolean) String() string {
	if *b.value {
		return "yes"
	}
	return "no"
}

func (b boolean) Set(value string) error {
	if value = strings.ToLower(value); value != "yes" && value != "no" {
		return errors.New("argument must be 'yes' or 'no'")
	}
	*b.value = value == "yes"
	return nil
}

type choice[T ~uint8] struct {
	value *T
	names []string
}

func (c choice[T]) String() string { return c.names[*c.value] }

func (c choice[T]) Set(value string) error {
	index := slices.Index(c.names, strings.ToLower(value))
	if index < 0 {
		return fmt.Errorf("argument(s) must be one of the following: %s", strings.Join(c.names, ", "))
	}
	*c.value = T(index)
	return nil
}

type integer struct {
	value       *int64
	least, most int64
}

func (i integer) String() string { return strconv.FormatInt(*i.value, 10) }

func (i integer) Set(value string) error {
	number, ok := resp.ParseInt([]byte(value))
	if !ok {
		return errors.New("argument couldn't be parsed into an integer")
	}
	return i.assign(number)
}

func (i integer) assign(number int64) error {
	if number < i.least || number > i.most {
		return fmt.Errorf("argument must be between %d and %d inclusive", i.least, i.most)
	}
	*i.value = number
	return nil
}

// size is an integer that may carry a unit.
type size integer

func (s size) String() string { return integer(s).String() }

func (s size) Set(value string) error {
	bytes, ok := parseSize(value)
	if !ok {
		return errors.New("argument must be a memory value")
	}
	return integer(s).assign(bytes)
}

func parseSize(value string) (bytes int64, ok bool) {
	units := map[string]int64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}
	suffix := strings.TrimLeft(value, "0123456789")
	unit, known := units[strings.ToLower(suffix)]
	count, err := strconv.ParseInt(strings.TrimSuffix(value, suffix), 10, 64)
	return count * unit, known && err == nil && count <= math.MaxInt64/unit
}

type permissions struct{ value *int64 }

func (p permissions) String() string { return strconv.FormatInt(*p.value, 8) }

func (p permissions) Set(value string) error {
	const permissionBits = 9
	mode, err := strconv.ParseUint(value, 8, permissionBits)
	if err != nil {
		return errors.New("argument must be an octal number between 0 and 777")
	}
	*p.value = int64(mode)
	return nil
}
