// Package lcs is the LCS command, for the store and, across shards, for the proxy.
package lcs

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// ErrNotStrings is the error for keys of another type. It comes before any other.
const ErrNotStrings = resp.ServerError("ERR The specified keys must contain string values")

type options struct {
	wantsLength, wantsMatches, withMatchLength bool
	minMatchLength                             int64
}

func parseOptions(args [][]byte) (o options, err error) {
	for ; len(args) > 0; args = args[1:] {
		switch name := args[0]; {
		case command.Is(name, "len"):
			o.wantsLength = true
		case command.Is(name, "idx"):
			o.wantsMatches = true
		case command.Is(name, "withmatchlen"):
			o.withMatchLength = true
		case command.Is(name, "minmatchlen") && len(args) > 1:
			args = args[1:]
			var ok bool
			if o.minMatchLength, ok = resp.ParseInt(args[0]); !ok {
				return o, command.ErrNotInteger
			}
		default:
			return o, command.ErrSyntax
		}
	}
	if o.wantsLength && o.wantsMatches {
		return o, resp.ServerError("ERR If you want both the length and indexes, please just use IDX.")
	}
	return o, nil
}

// AppendReply answers LCS for two values and the arguments after the keys.
// limitBytes is proto-max-bulk-len. On an error dst is returned as it was.
func AppendReply(dst []byte, protocol resp.Protocol, a, b []byte, args [][]byte, limitBytes int64) ([]byte, error) {
	o, err := parseOptions(args)
	if err != nil {
		return dst, err
	}
	const redisBytesPerCell = 4 // Its limit on memory bounds the time here.
	if int64(len(a)+1)*int64(len(b)+1)*redisBytesPerCell > limitBytes {
		return dst, resp.ServerError("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
	}
	runs := commonRuns(a, b)
	var common []byte
	for _, run := range slices.Backward(runs) {
		common = append(common, a[run.inA:run.inA+run.length]...)
	}
	switch {
	case o.wantsLength:
		return resp.AppendInt(dst, int64(len(common))), nil
	case o.wantsMatches:
		dst = o.appendRuns(resp.AppendBulkString(resp.AppendMapHeader(dst, protocol, 2), "matches"), runs)
		return resp.AppendInt(resp.AppendBulkString(dst, "len"), int64(len(common))), nil
	}
	return resp.AppendBulk(dst, common), nil
}

func (o options) appendRuns(dst []byte, runs []commonRun) []byte {
	runs = slices.DeleteFunc(runs, func(run commonRun) bool { return int64(run.length) < o.minMatchLength })
	dst = resp.AppendArrayHeader(dst, len(runs))
	for _, run := range runs {
		if o.withMatchLength {
			dst = resp.AppendArrayHeader(dst, 3)
		} else {
			dst = resp.AppendArrayHeader(dst, 2)
		}
		for _, start := range []int{run.inA, run.inB} {
			dst = resp.AppendInt(resp.AppendInt(resp.AppendArrayHeader(dst, 2), int64(start)), int64(start+run.length-1))
		}
		if o.withMatchLength {
			dst = resp.AppendInt(dst, int64(run.length))
		}
	}
	return dst
}

// commonRun is a stretch of bytes that two strings share.
type commonRun struct{ inA, inB, length int }

// commonRuns returns a longest common subsequence, last run first. Of the usual
// table of lengths it keeps two rows, and one bit for each cell to find the way back.
func commonRuns(a, b []byte) (runs []commonRun) {
	skipsA := make([]byte, (len(a)*len(b)+7)/8)
	above, row := make([]uint32, len(b)+1), make([]uint32, len(b)+1)
	for i := range a {
		for j := range b {
			switch cell := i*len(b) + j; {
			case a[i] == b[j]:
				row[j+1] = above[j] + 1
			case above[j+1] > row[j]:
				row[j+1] = above[j+1]
				skipsA[cell/8] |= 1 << (cell % 8)
			default:
				row[j+1] = row[j]
			}
		}
		above, row = row, above
	}
	for i, j := len(a)-1, len(b)-1; i >= 0 && j >= 0; {
		length := 0
		for ; i >= 0 && j >= 0 && a[i] == b[j]; i, j = i-1, j-1 {
			length++
		}
		switch cell := i*len(b) + j; {
		case length > 0:
			runs = append(runs, commonRun{i + 1, j + 1, length})
		case skipsA[cell/8]&(1<<(cell%8)) != 0:
			i--
		default:
			j--
		}
	}
	return runs
}
