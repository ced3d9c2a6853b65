package rdb

import (
	"encoding/binary"
	"fmt"
	"io"
)

// FileWriter puts a header before the records written to it, and a checksum
// after them. Records are encoded with a [Writer], and may be cut anywhere.
type FileWriter struct {
	destination io.Writer
	header      []byte // until it is written
	sum         uint64
}

// NewFileWriter starts a file. Every type in it must load in version, and
// libraries need [VersionRedis70].
func NewFileWriter(destination io.Writer, version Version) *FileWriter {
	magic := magicRedis
	if version >= VersionValkey9 {
		magic = magicValkey
	}
	header := fmt.Appendf(nil, "%s%0*d", magic, headerBytes-len(magic), version)
	return &FileWriter{destination: destination, header: header, sum: checksum(0, header)}
}

func (f *FileWriter) Write(records []byte) (int, error) {
	if f.header != nil {
		if _, err := f.destination.Write(f.header); err != nil {
			return 0, err
		}
		f.header = nil
	}
	f.sum = checksum(f.sum, records)
	return f.destination.Write(records)
}

// Close ends the file. It leaves the destination open.
func (f *FileWriter) Close() error {
	end := []byte{opcodeEnd}
	_, err := f.Write(binary.LittleEndian.AppendUint64(end, checksum(f.sum, end)))
	return err
}

// Aux writes a note on the file, which a reader is free to ignore.
func (w *Writer) Aux(name, text string) {
	w.Bytes = append(w.Bytes, opcodeAux)
	w.String([]byte(name))
	w.String([]byte(text))
}

// Library writes a function library.
func (w *Writer) Library(source string) {
	w.Bytes = append(w.Bytes, opcodeLibrary)
	w.String([]byte(source))
}

// SelectDB names the database of the keys that follow.
func (w *Writer) SelectDB(index int) {
	w.Bytes = append(w.Bytes, opcodeSelectDB)
	w.Length(uint64(index))
}

// ResizeDB lets a reader size its tables for the selected database.
func (w *Writer) ResizeDB(keys, expiringKeys int) {
	w.Bytes = append(w.Bytes, opcodeResizeDB)
	w.Length(uint64(keys))
	w.Length(uint64(expiringKeys))
}

// Key begins a key's record. The value must follow, in as many pieces as suits.
func (w *Writer) Key(key Key) { w.key(key) }

// Entry writes a key's whole record, with the value and type that dump gives.
func (w *Writer) Entry(key Key, dump func(*Writer) Type) {
	typeAt := w.key(key)
	valueType := dump(w)
	w.Bytes[typeAt] = byte(valueType)
}

func (w *Writer) key(key Key) (typeAt int) {
	if key.DeadlineMillis != Unset {
		w.Bytes = append(w.Bytes, opcodeDeadlineMillis)
		w.Uint64(uint64(key.DeadlineMillis))
	}
	if key.IdleSeconds != Unset {
		w.Bytes = append(w.Bytes, opcodeIdle)
		w.Length(uint64(key.IdleSeconds))
	}
	if key.Frequency != Unset {
		w.Bytes = append(w.Bytes, opcodeFrequency, byte(key.Frequency))
	}
	typeAt = len(w.Bytes)
	w.Bytes = append(w.Bytes, byte(key.Type))
	w.String(key.Name)
	return typeAt
}
