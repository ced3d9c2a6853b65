package rdb

import "strconv"

// ziplist reads the forerunner of the listpack:
//
//	size (uint32) | offset of the last entry (uint32) | count (uint16) | entry ... | 0xFF
//	entry: size of the previous entry | tag | data
func (r *Reader) ziplist(visit func([]byte)) {
	const (
		headBytes    = 10
		widePrevious = 0xFE // four more bytes hold the size
		terminator   = 0xFF
	)
	list := NewReader(r.String())
	list.Raw(headBytes)
	for previous := list.Byte(); previous != terminator && list.fault == nil; previous = list.Byte() {
		if previous == widePrevious {
			list.Raw(4)
		}
		visit(list.ziplistEntry())
	}
	if list.fault != nil || len(list.rest) > 0 {
		r.Fail()
	}
}

func (r *Reader) ziplistEntry() []byte {
	const (
		tagInt16, tagInt32, tagInt64, tagInt24, tagInt8 = 0xC0, 0xD0, 0xE0, 0xF0, 0xFE
		tagZero, tagTwelve                              = 0xF1, 0xFD
	)
	var number int64
	switch tag := r.Byte(); {
	case tag <= form32Bits: // A string's length is spelled as in the format around it.
		return r.Raw(r.lengthFrom(tag))
	case tag == tagInt8:
		number = r.signed(1)
	case tag == tagInt16:
		number = r.signed(2)
	case tag == tagInt24:
		number = r.signed(3)
	case tag == tagInt32:
		number = r.signed(4)
	case tag == tagInt64:
		number = r.signed(8)
	case tag >= tagZero && tag <= tagTwelve:
		number = int64(tag - tagZero)
	default:
		r.Fail()
	}
	return strconv.AppendInt(nil, number, 10)
}
