//go:build !linux

package blackhole

import "errors"

func setFilter(int, bool) error { return errors.ErrUnsupported }
