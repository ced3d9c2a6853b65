// Package info writes the text of INFO.
package info

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/resp"
)

// Never stands for the time or the offset of something that has not happened.
const Never = -1

// Report is lines of the form name:value.
type Report struct{ strings.Builder }

// Text writes a field.
func (r *Report) Text(name, value string) { fmt.Fprintf(r, "%s:%s\r\n", name, value) }

// Number writes an integer.
func (r *Report) Number(name string, value int64) { r.Text(name, strconv.FormatInt(value, 10)) }

// Count writes an integer.
func (r *Report) Count(name string, value int) { r.Number(name, int64(value)) }

// Ratio writes a number with two decimals.
func (r *Report) Ratio(name string, value float64) { r.Text(name, fmt.Sprintf("%.2f", value)) }

// Size writes a number of bytes, and again as name_human.
func (r *Report) Size(name string, bytes int64) {
	r.Number(name, bytes)
	r.Text(name+"_human", resp.HumanBytes(bytes))
}

// Flag writes 1 or 0.
func (r *Report) Flag(name string, isSet bool) { r.Text(name, Choose(isSet, "1", "0")) }

// Status writes ok or err.
func (r *Report) Status(name string, err error) { r.Text(name, Choose(err == nil, "ok", "err")) }

// Seconds writes a duration if it applies, and otherwise [Never].
func (r *Report) Seconds(name string, applies bool, duration time.Duration) {
	r.Number(name, Choose(applies, int64(duration/time.Second), Never))
}

// Choose picks one of two values for a field.
func Choose[T string | int64](condition bool, ifSo, otherwise T) T {
	if condition {
		return ifSo
	}
	return otherwise
}
