package rdb

import "encoding/binary"

const versionBytes = 2

// Seal returns the payload that DUMP gives for the value that dump writes.
func Seal(dump func(*Writer) Type) []byte {
	w := Writer{Bytes: make([]byte, 1, 64)}
	valueType := dump(&w)
	w.Bytes[0] = byte(valueType)
	return appendSeal(w.Bytes, max(valueType.Version(), VersionRedis72))
}

// Payload returns what RESTORE takes, on a server of the target version, for a
// value from [File.Value]. The value is encoded anew only if it has to be; see
// [Reader.Transcode].
func Payload(valueType Type, value []byte, target Version) ([]byte, error) {
	w := Writer{Bytes: make([]byte, 1, 1+len(value)+versionBytes+checksumBytes)}
	if valueType.LoadsIn(target) {
		w.Raw(value)
	} else {
		r := NewReader(value)
		if valueType = r.Transcode(&w, valueType, target); r.fault != nil {
			return nil, r.fault
		}
	}
	w.Bytes[0] = byte(valueType)
	return appendSeal(w.Bytes, valueType.Version()), nil
}

func appendSeal(contents []byte, version Version) []byte {
	payload := binary.LittleEndian.AppendUint16(contents, uint16(version))
	return binary.LittleEndian.AppendUint64(payload, checksum(0, payload))
}

// Unseal checks a payload, and returns a reader whose first byte is the type.
func Unseal(payload []byte) (*Reader, error) {
	checksumAt := len(payload) - checksumBytes
	versionAt := checksumAt - versionBytes
	if versionAt < 0 || binary.LittleEndian.Uint64(payload[checksumAt:]) != checksum(0, payload[:checksumAt]) {
		return nil, ErrSeal
	}
	if version := Version(binary.LittleEndian.Uint16(payload[versionAt:])); version > VersionRedis88 && version != VersionValkey9 {
		return nil, ErrSeal
	}
	return NewReader(payload[:versionAt]), nil
}
