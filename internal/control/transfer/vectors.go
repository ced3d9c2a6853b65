package transfer

type vectorElement struct {
	key  keyID
	name string
}

// vectorChanges has the commands on each element from a VADD on. Repeating them
// leaves the element as it is on the source, whichever of them were replicated.
type vectorChanges map[vectorElement][][][]byte

// note takes VADD, VSETATTR and VREM.
func (c vectorChanges) note(key keyID, args [][]byte) {
	switch element := (vectorElement{key, string(args[2])}); string(args[0]) {
	case "vadd":
		element.name = addedElement(args)
		c[element] = append(c[element], args)
	case "vsetattr":
		if c[element] != nil {
			c[element] = append(c[element], args)
		}
	case "vrem":
		delete(c, element)
	}
}

// addedElement reads: VADD key [REDUCE n] (FP32 blob | VALUES n value ...) element ...
func addedElement(args [][]byte) string {
	at := 2
	if is(args[at], "reduce") {
		at += 2
	}
	if at+1 < len(args) && is(args[at], "values") {
		at += min(max(parseNumber(args[at+1]), 0), len(args))
	}
	if at += 2; at >= len(args) {
		return ""
	}
	return string(args[at])
}

// repeat runs the changes on the copies, where one that fails makes its key dirty.
// MONITOR shows refused commands too, so only the stream can add an element.
func (f *follower) repeat(changes vectorChanges) error {
	var questions []question
	for element := range changes {
		key := element.key
		if f.unreplicated.replaced[key] {
			f.markDirty(key.database, []byte(key.name))
		}
		if f.unreplicated.exposed[key] == exposedVectorSet && !f.isDirty(key.database, []byte(key.name)) {
			questions = append(questions, question{key, []string{"VEMB", key.name, element.name, "RAW"}})
		}
	}
	vectors, err := f.askTargets(questions)
	if err != nil {
		return err
	}
	for i, q := range questions {
		if vectors[i].Null {
			continue
		}
		l, err := f.linkFor(q.key)
		if err != nil {
			return err
		}
		for _, args := range changes[vectorElement{q.key, q.args[2]}] {
			l.begin(sent{replayed: true, deadline: f.deadlinesOf(q.key.database)[q.key.name].key}, len(args)).bytes(args...)
		}
		if err := l.flushIfFull(); err != nil {
			return err
		}
	}
	return f.settle()
}
