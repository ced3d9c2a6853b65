package lua

const (
	// stepsPerCheckpoint is about a tenth of a millisecond of work.
	stepsPerCheckpoint = 1 << 14
	// bytesPerStep is the memory that takes about a step's time to touch.
	bytesPerStep = 32

	// MaxStringBytes bounds a string, as it does in the keyspace.
	MaxStringBytes   = 512 << 20
	tooLongComplaint = "string length overflow: a string can hold at most 512 MB"
)

// Spend accounts for work. A step is about one simple statement.
func (t *Thread) Spend(steps int) {
	if t.machine.fuel -= steps; t.machine.fuel < 0 {
		t.checkpoint(t.caller(), 0)
	}
}

// SpendBytes accounts for reading or comparing text.
func (t *Thread) SpendBytes(bytes int) { t.Spend(bytes / bytesPerStep) }

func (t *Thread) spendAt(at *site, steps int) {
	if t.machine.fuel -= steps; t.machine.fuel < 0 {
		t.checkpoint(at, 0)
	}
}

// Reserve must come before an allocation whose size a script decides.
func (t *Thread) Reserve(bytes int) {
	if t.machine.fuel -= bytes/bytesPerStep + 1; t.machine.fuel < 0 {
		t.checkpoint(t.caller(), bytes)
	}
}

// Grow returns text with room for more bytes, within [MaxStringBytes].
func (t *Thread) Grow(text []byte, more int) []byte {
	if more > MaxStringBytes-len(text) {
		t.FailTooLong()
	}
	t.Spend(1 + more/bytesPerStep)
	if more <= cap(text)-len(text) {
		return text
	}
	capacity := max(len(text)+more, min(2*cap(text), MaxStringBytes))
	t.Reserve(capacity)
	return append(make([]byte, 0, capacity), text...)
}

// Append is append through [Thread.Grow].
func (t *Thread) Append(text []byte, more string) []byte {
	return append(t.Grow(text, len(more)), more...)
}

// FailTooLong raises the error for a string of more than [MaxStringBytes].
func (t *Thread) FailTooLong() { t.Failf(tooLongComplaint) }

// NewTable returns an empty table that is paid for.
func (t *Thread) NewTable() *Table {
	t.Reserve(TableBytes)
	return &Table{}
}

func (t *Thread) checkpoint(at *site, wantedBytes int) {
	m := t.machine
	m.fuel = stepsPerCheckpoint
	err := m.limits.Interrupt()
	if err == nil && !m.heap.allows(int64(wantedBytes)) {
		err = ErrMemory
	}
	if err != nil {
		panic(&Error{Cause: err, Place: t.placeOf(at)})
	}
}
