package info

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// maxErrorCodes bounds the codes that are counted apart: scripts can invent them.
	maxErrorCodes = 128
	// maxCodeBytes is the longest first word that Redis takes for a code.
	maxCodeBytes = 30
)

// Errors counts error replies by their code. The zero value is empty.
type Errors struct {
	Total int64
	// The counts are behind pointers so that adding to one allocates no key.
	byCode map[string]*int64
}

// Count takes the text of an error, without the minus sign.
func (e *Errors) Count(text []byte) {
	code, _, found := bytes.Cut(text[:min(len(text), maxCodeBytes+1)], []byte(" "))
	if !found {
		code = []byte("ERR")
	}
	e.Total++
	e.add(code, 1)
}

// Add adds other's counts.
func (e *Errors) Add(other *Errors) {
	e.Total += other.Total
	for code, count := range other.byCode {
		e.add([]byte(code), *count)
	}
}

func (e *Errors) add(code []byte, count int64) {
	if known := e.byCode[string(code)]; known != nil {
		*known += count
		return
	}
	if e.byCode == nil {
		e.byCode = map[string]*int64{}
	}
	if len(e.byCode) < maxErrorCodes {
		e.byCode[string(code)] = new(count)
	}
}

// Errors writes the Errorstats section.
func (r *Report) Errors(e *Errors) {
	harmless := strings.NewReplacer(":", "_", "#", "_", "\r", "_", "\n", "_")
	for _, code := range slices.Sorted(maps.Keys(e.byCode)) {
		r.Text("errorstat_"+harmless.Replace(code), fmt.Sprint("count=", *e.byCode[code]))
	}
}
