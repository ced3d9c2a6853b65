package resp

import (
	"fmt"
	"strings"
)

// AppendQuoted appends text in double quotes, as MONITOR shows an argument and
// as [SplitWords] reads it back.
func AppendQuoted[T Text](dst []byte, text T) []byte {
	dst = append(dst, '"')
	for i := range len(text) {
		char := text[i]
		if escape := strings.IndexByte("\"\\\n\r\t\b\a", char); escape >= 0 {
			dst = append(dst, '\\', `"\nrtba`[escape])
		} else if char < ' ' || char > '~' {
			dst = fmt.Appendf(dst, `\x%02x`, char)
		} else {
			dst = append(dst, char)
		}
	}
	return append(dst, '"')
}

// HumanBytes spells a size as INFO's fields that end in _human do.
func HumanBytes(size int64) string {
	if size < 1024 {
		return fmt.Sprintf("%dB", size)
	}
	scaled, units := float64(size)/1024, "KMGTPE"
	for ; scaled >= 1024; scaled /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.2f%c", scaled, units[0])
}
