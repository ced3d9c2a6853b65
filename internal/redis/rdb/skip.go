package rdb

// Skip passes over a value without expanding or checking its strings.
func (r *Reader) Skip(valueType Type) {
	switch valueType {
	case TypeString, TypeListZiplist, TypeSetIntset, TypeSetListpack,
		TypeSortedSetZiplist, TypeSortedSetListpack, TypeHashZiplist, TypeHashListpack:
		r.skipString()
	case TypeHashExpiringListpack:
		r.Uint64()
		r.skipString()
	case TypeHashExpiring:
		r.Uint64()
		r.skipElements(valueType)
	case TypeStream, TypeStream2, TypeStream3, TypeStream4, TypeStream5:
		streamCopier{r: r, from: valueType, to: valueType}.copyStream()
	case TypeArray:
		r.skipArray()
	case TypeModule:
		r.skipModuleValue()
	default:
		r.skipElements(valueType)
	}
}

func (r *Reader) skipElements(valueType Type) {
	if valueType.Family() == FamilyUnknown {
		r.Fail()
	}
	for range r.Each() {
		r.skipped.elements++
		if valueType == TypeListListpacks || valueType == TypeHashExpiring {
			r.Length()
		}
		r.skipString()
		switch valueType {
		case TypeHash, TypeHashExpiring:
			r.skipString()
		case TypeHashExpiringValkey:
			r.skipString()
			r.Uint64()
		case TypeSortedSet:
			r.Uint64()
		case TypeSortedSetText:
			r.textDouble()
		}
	}
}

func (r *Reader) skipString() {
	switch first := r.Byte(); first {
	case specialInt8, specialInt16, specialInt32:
		r.discard(1 << (first - formSpecial))
	case specialCompressed:
		compressedBytes, plainBytes := r.Length(), r.Length()
		r.discard(compressedBytes)
		r.skipped.expansionBytes += min(plainBytes, compressedBytes*maxExpansion) - min(plainBytes, compressedBytes)
	default:
		r.discard(r.lengthFrom(first))
	}
}

func (r *Reader) skipLengths(count int) {
	for range count {
		r.Length()
	}
}

// skipArray passes over: count | has a cursor | [cursor] | (index | tag | element) ...
func (r *Reader) skipArray() {
	const tagString, tagInteger, tagDouble, tagShortString = 0, 1, 2, 3
	count := r.Length()
	if r.Length() != 0 {
		r.Length()
	}
	for ; count > 0 && r.fault == nil; count-- {
		r.Length()
		switch r.Length() {
		case tagString, tagShortString:
			r.skipString()
		case tagInteger, tagDouble:
			r.Uint64()
		default:
			r.Fail()
		}
	}
}
