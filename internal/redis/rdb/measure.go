package rdb

// Size is how large a value is.
type Size struct {
	// PlainBytes is its length in a file without compression.
	PlainBytes int64
	// Elements counts those that are stored one by one, and for a packed list its nodes.
	Elements int64
}

// Measure returns the size of the value that consume passes over, by [Reader.Skip] or [File.Value].
func (f *File) Measure(consume func()) Size {
	start, before := f.Offset(), f.skipped
	consume()
	return Size{
		PlainBytes: f.Offset() - start + int64(f.skipped.expansionBytes-before.expansionBytes),
		Elements:   int64(f.skipped.elements - before.elements),
	}
}
