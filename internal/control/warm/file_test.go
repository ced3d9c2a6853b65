package warm

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAFileReadsTheSameWhateverEndsItsLinesAndHoweverItArrives(t *testing.T) {
	t.Parallel()
	const want = `2["SET" "a" "1"] 5["SET" "b" "x\ry"] 6["GET" "\r"] 11["DEL" "c"] `
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		lines := strings.Join([]string{"# it's a comment", "SET a 1", "", " \t# another", `SET b "x\ry"`, ""}, ending)
		for _, last := range []string{"", ending, ending + "# the end"} {
			for _, cut := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
				var got strings.Builder
				err := each(cut(strings.NewReader(lines+"*2\r\n$3\r\nGET\r\n$1\r\n\r\r\nDEL c"+last)), func(line int, args [][]byte) error {
					fmt.Fprintf(&got, "%d%q ", line, args)
					return nil
				})
				if err != nil || got.String() != want {
					t.Errorf("with %q and %q: %s, %v", ending, last, &got, err)
				}
			}
		}
	}
}
