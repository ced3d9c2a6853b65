package eventloop

import "errors"

// ring cannot be opened.
type ring struct{}

func openRing() (*ring, error)        { return nil, errors.New("only Linux has it") }
func (*ring) perform([]operation) int { return 0 }
func (*ring) close()                  {}
