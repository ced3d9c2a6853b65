package resp

import "strconv"

// Text is what an argument or a string reply can be made from.
type Text interface{ ~string | ~[]byte }

// AppendHeader appends a line of a kind and a number.
func AppendHeader(dst []byte, kind Kind, number int) []byte {
	switch {
	case uint(number) < 10:
		return append(dst, byte(kind), '0'+byte(number), '\r', '\n')
	case uint(number) < 100:
		return append(dst, byte(kind), '0'+byte(number/10), '0'+byte(number%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(dst, byte(kind)), int64(number), 10), '\r', '\n')
}

// AppendSimple appends a status such as OK.
func AppendSimple(dst []byte, text string) []byte { return appendLine(dst, KindSimple, text) }

// AppendError appends an error. text starts with its code, as in "ERR syntax error".
func AppendError(dst []byte, text string) []byte { return appendLine(dst, KindError, text) }

// appendLine turns line breaks into spaces, so that users' text cannot forge a reply.
func appendLine(dst []byte, kind Kind, text string) []byte {
	dst = append(append(dst, byte(kind)), text...)
	for i := len(dst) - len(text); i < len(dst); i++ {
		if dst[i] == '\r' || dst[i] == '\n' {
			dst[i] = ' '
		}
	}
	return append(dst, '\r', '\n')
}

// AppendInt appends an integer.
func AppendInt(dst []byte, value int64) []byte { return AppendHeader(dst, KindInt, int(value)) }

// AppendBulk appends a binary-safe string.
func AppendBulk(dst, value []byte) []byte {
	return append(append(AppendHeader(dst, KindBulk, len(value)), value...), '\r', '\n')
}

// AppendBulkString is [AppendBulk] for a string.
func AppendBulkString(dst []byte, value string) []byte {
	return append(append(AppendHeader(dst, KindBulk, len(value)), value...), '\r', '\n')
}

// AppendNull appends a missing string.
func AppendNull(dst []byte, protocol Protocol) []byte {
	if protocol == RESP3 {
		return append(dst, "_\r\n"...)
	}
	return append(dst, "$-1\r\n"...)
}

// AppendNullArray appends a missing array.
func AppendNullArray(dst []byte, protocol Protocol) []byte {
	if protocol == RESP3 {
		return append(dst, "_\r\n"...)
	}
	return append(dst, "*-1\r\n"...)
}

// AppendArrayHeader announces an array.
func AppendArrayHeader(dst []byte, length int) []byte { return AppendHeader(dst, KindArray, length) }

// AppendMapHeader announces a map, which RESP2 flattens into an array.
func AppendMapHeader(dst []byte, protocol Protocol, pairs int) []byte {
	if protocol == RESP3 {
		return AppendHeader(dst, KindMap, pairs)
	}
	return AppendArrayHeader(dst, 2*pairs)
}

// AppendSetHeader announces a set, an array in RESP2.
func AppendSetHeader(dst []byte, protocol Protocol, length int) []byte {
	if protocol == RESP3 {
		return AppendHeader(dst, KindSet, length)
	}
	return AppendArrayHeader(dst, length)
}

// AppendPushHeader announces an out-of-band message, an array in RESP2.
func AppendPushHeader(dst []byte, protocol Protocol, length int) []byte {
	if protocol == RESP3 {
		return AppendHeader(dst, KindPush, length)
	}
	return AppendArrayHeader(dst, length)
}

// AppendDouble appends a floating-point number, a string in RESP2.
func AppendDouble(dst []byte, protocol Protocol, value float64) []byte {
	if protocol == RESP3 {
		return append(FormatDouble(append(dst, byte(KindDouble)), value), '\r', '\n')
	}
	var scratch [32]byte
	return AppendBulk(dst, FormatDouble(scratch[:0], value))
}

// AppendBool appends a boolean, 1 or 0 in RESP2.
func AppendBool(dst []byte, protocol Protocol, value bool) []byte {
	switch {
	case protocol == RESP3 && value:
		return append(dst, "#t\r\n"...)
	case protocol == RESP3:
		return append(dst, "#f\r\n"...)
	case value:
		return AppendInt(dst, 1)
	}
	return AppendInt(dst, 0)
}

// AppendVerbatim appends plain text meant for a person, a string in RESP2.
func AppendVerbatim(dst []byte, protocol Protocol, text string) []byte {
	if protocol != RESP3 {
		return AppendBulkString(dst, text)
	}
	const format = "txt:"
	dst = append(AppendHeader(dst, KindVerbatim, len(format)+len(text)), format...)
	return append(append(dst, text...), '\r', '\n')
}

// AppendCommand appends a request, or equally an array of strings.
func AppendCommand[T Text](dst []byte, args ...T) []byte {
	dst = AppendArrayHeader(dst, len(args))
	for _, arg := range args {
		dst = append(append(AppendHeader(dst, KindBulk, len(arg)), arg...), '\r', '\n')
	}
	return dst
}

// AppendStrings appends bulk strings, without an array's header.
func AppendStrings(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = AppendBulkString(dst, text)
	}
	return dst
}
