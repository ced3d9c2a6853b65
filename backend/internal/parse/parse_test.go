package parse_test

import (
	"bytes"
	"fmt"
	"testing"

	"keyway/backend/internal/parse"
)

func TestAnOptionIsTakenOnlyWithAllItsValues(t *testing.T) {
	t.Parallel()
	o := parse.Options(bytes.Fields([]byte("Nx LIMIT 1")))
	if o.Flag("xx") || !o.Flag("nx") || o.With("limit", 2) || !o.With("limit", 1) || string(o.Next()) != "1" || o.More() {
		t.Errorf("%q is left", o)
	}
}

func TestARangeIsNamedOnlyToAnIntegerOutsideIt(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"1":  "<nil>",
		"2":  "ERR value is out of range, value must between 0 and 1",
		"01": "ERR value is not an integer or out of range",
	} {
		if _, err := parse.Between([]byte(arg), 0, 1); fmt.Sprint(err) != want {
			t.Errorf("%s gives %v", arg, err)
		}
	}
}
