package keyspace

// Form says what the bytes of an inline entry are.
type Form uint8

// The forms. A value that has none of the others is Boxed.
const (
	plainString Form = iota
	HashListpack
	SetIntset
	SetListpack
	SortedSetListpack
	ListListpack
	Boxed
)

// formNames answers TYPE and OBJECT ENCODING for a collection without a view of it.
var formNames = [Boxed]struct {
	valueType Type
	encoding  string
}{
	plainString:       {valueType: stringType},
	HashListpack:      {"hash", "listpack"},
	SetIntset:         {"set", "intset"},
	SetListpack:       {"set", "listpack"},
	SortedSetListpack: {"zset", "listpack"},
	ListListpack:      {"list", "listpack"},
}

// Collection is a [Value] that is one run of bytes while it is small. The keyspace
// then stores only those bytes, and lends a Collection over them to each command.
type Collection interface {
	Value
	// FirstForm returns the form of a new value. It must not use its receiver.
	FirstForm() Form
	// Pack returns the bytes of a value that is not empty, or else Boxed.
	Pack() (Form, []byte)
	// View makes the value the one that Pack gave these bytes for, or an empty one if
	// there are none. Edits use the bytes in place, up to their capacity.
	View(form Form, bytes []byte)
	// Detach moves the value out of the bytes that View was given.
	Detach()
}

// Blank returns an empty collection of the type that has the given form.
type Blank func(Form) Collection

// pack returns the form and bytes of a collection that fits, with key, into an inline
// entry of at most limitBytes.
func pack(key []byte, value Value, limitBytes int) (Form, []byte) {
	if collection, ok := value.(Collection); ok {
		if form, bytes := collection.Pack(); headerBytes+len(key)+len(bytes) <= limitBytes {
			return form, bytes
		}
	}
	return Boxed, nil
}
