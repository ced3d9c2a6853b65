package rdb

import "strings"

// The tags in a value of [TypeModule], each of which is written as a length.
//
//	module ID | (tag | field) ... | ModuleEnd
const (
	ModuleEnd      = 0
	moduleSigned   = 1
	ModuleUnsigned = 2
	moduleFloat    = 3
	moduleDouble   = 4
	ModuleString   = 5
)

// A module's ID is the name of its type, followed by the version of its format.
const (
	moduleAlphabet      = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	moduleNameLength    = 9
	moduleCharacterBits = 6
	moduleVersionBits   = 10
)

// ModuleID packs a version with a name of nine letters, digits, - or _.
func ModuleID(name string, version uint64) (id uint64) {
	for _, character := range name {
		id = id<<moduleCharacterBits | uint64(strings.IndexRune(moduleAlphabet, character))
	}
	return id<<moduleVersionBits | version
}

func moduleName(id uint64) string {
	var name [moduleNameLength]byte
	for i := range name {
		name[i] = moduleAlphabet[id>>(64-moduleCharacterBits*(i+1))%(1<<moduleCharacterBits)]
	}
	return string(name[:])
}

func (r *Reader) skipModuleValue() {
	r.Length() // the module's ID
	r.skipModuleFields()
}

// skipModuleFields needs no module, since each field follows a tag.
func (r *Reader) skipModuleFields() {
	for tag := r.Length(); tag != ModuleEnd; tag = r.Length() {
		switch tag {
		case moduleSigned, ModuleUnsigned:
			r.Length()
		case moduleFloat:
			r.discard(4)
		case moduleDouble:
			r.discard(8)
		case ModuleString:
			r.skipString()
		default:
			r.Fail()
		}
	}
}

// ModuleOf names the module type of an encoded value of [TypeModule].
func ModuleOf(value []byte) string { return moduleName(NewReader(value).Length()) }
