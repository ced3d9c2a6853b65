package rdb

import "errors"

var (
	// ErrNotLibrary means that a payload holds something else than libraries.
	ErrNotLibrary = errors.New("not a function library")
	// ErrDraftLibrary means that a library is in a format that was never released.
	ErrDraftLibrary = errors.New("function library in a pre-release format")
)

// SealLibraries returns the payload of FUNCTION DUMP.
func SealLibraries(sources []string) []byte {
	var w Writer
	for _, source := range sources {
		w.Library(source)
	}
	return appendSeal(w.Bytes, VersionRedis72)
}

// UnsealLibraries returns the sources in a payload of FUNCTION DUMP.
func UnsealLibraries(payload []byte) (sources []string, err error) {
	r, err := Unseal(payload)
	if err != nil {
		return nil, err
	}
	for len(r.rest) > 0 {
		switch r.Byte() {
		case opcodeLibrary:
			sources = append(sources, string(r.String()))
		case opcodeDraftLibrary:
			return nil, ErrDraftLibrary
		default:
			return nil, ErrNotLibrary
		}
	}
	return sources, r.Err()
}
