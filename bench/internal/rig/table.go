package rig

import (
	"fmt"
	"os"
	"text/tabwriter"
)

// Table prints rows of tab-separated cells in aligned columns.
type Table struct{ *tabwriter.Writer }

// NewTable returns one on the standard output.
func NewTable() Table { return Table{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)} }

// Row adds a row.
func (t Table) Row(format string, values ...any) { fmt.Fprintf(t, format+"\n", values...) }
