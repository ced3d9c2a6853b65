// Package info writes what a server says of itself in INFO, CLIENT LIST and MEMORY STATS.
// The store and the proxy fill in the figures, and share the names and the arithmetic.
package info

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Never stands for the time or the offset of something that has not happened.
const Never = -1

// Report is lines of the form name:value.
type Report struct{ strings.Builder }

// Wants reports whether the arguments of INFO ask for the section with a title.
func Wants(args [][]byte, title string) bool {
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return command.Is(arg, name) })
	}
	isUsual := title != "Commandstats" && title != "Latencystats"
	return asked("all") || asked("everything") || isUsual && (len(args) == 1 || asked("default")) || asked(strings.ToLower(title))
}

// Section starts one.
func (r *Report) Section(title string) {
	if r.Len() > 0 {
		r.WriteString("\r\n")
	}
	r.WriteString("# " + title + "\r\n")
}

// Text writes a field.
func (r *Report) Text(name, value string) { fmt.Fprintf(r, "%s:%s\r\n", name, value) }

// Number writes an integer.
func (r *Report) Number(name string, value int64) { r.Text(name, strconv.FormatInt(value, 10)) }

// Count writes an integer.
func (r *Report) Count(name string, value int) { r.Number(name, int64(value)) }

// Zeros writes the counts of things that the server never does.
func (r *Report) Zeros(names ...string) {
	for _, name := range names {
		r.Count(name, 0)
	}
}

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

// CPUTime writes seconds with six decimals.
func (r *Report) CPUTime(name string, used time.Duration) {
	r.Text(name, fmt.Sprintf("%.6f", used.Seconds()))
}

// Choose picks one of two values for a field.
func Choose[T string | int64](condition bool, ifSo, otherwise T) T {
	if condition {
		return ifSo
	}
	return otherwise
}
