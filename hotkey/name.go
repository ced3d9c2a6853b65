package hotkey

import (
	"bytes"
	"fmt"
	"strconv"
)

// copyMarker is what tells a copy from an application's key.
const copyMarker = ":__keyway__:copy:"

// CopyName names a copy of key. No two fills share a name, so a copy never
// changes once it is complete.
func CopyName(key, proxy string, generation uint64, index int) string {
	return key + copyMarker + proxy + ":" + strconv.FormatUint(generation, 10) + ":" + strconv.Itoa(index)
}

// IsCopy reports whether a key on a shard was named by [CopyName].
func IsCopy(key []byte) bool { return bytes.Contains(key, []byte(copyMarker)) }

// Name is a key's name, which may be any bytes. As text, in JSON and in logs it
// is escaped as in a Go string, so that it is safe to show and can be read back.
type Name string

func (n Name) String() string {
	quoted := strconv.Quote(string(n))
	return quoted[1 : len(quoted)-1]
}

// MarshalText returns the escaped name.
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	if err != nil {
		return fmt.Errorf("%q is not an escaped key: write a backslash as \\\\, a quote as \\\" and any byte as \\xNN", text)
	}
	*n = Name(name)
	return nil
}

// ID identifies a key within a pool.
type ID struct {
	Name     Name `json:"key"`
	Database int  `json:"database"`
}
