package keyspace

// changed is the end of the mutation path: every change to a key comes here.
func (db *DB) changed(key []byte, events ...Event) {
	table, deadlines := db.OverheadBytes()
	total := db.entryBytes + table + deadlines
	db.space.memoryBytes += total - db.accountedBytes
	db.accountedBytes = total
	for _, event := range events {
		db.space.observer.KeyEvent(db, key, event)
	}
}

// PutString copies value to key. old is what [DB.Edit] has returned for key.
// The value's memory is reused if it fits, so most overwrites do not allocate.
func (db *DB) PutString(key []byte, old *Entry, value []byte, deadline Deadline, events ...Event) {
	e := old
	if old != nil && old.fits(value) {
		old.setInline(plainString, value)
	} else {
		e = db.link(old, db.newString(key, value))
	}
	db.deadlines.set(e, deadline)
	db.space.changes++
	db.changed(key, events...)
}

// Put stores value at key, and returns its entry. old is what [DB.Edit] has
// returned for key. The caller gives the value up, which must share no memory with old.
func (db *DB) Put(key []byte, old *Entry, value Value, deadline Deadline, events ...Event) *Entry {
	var e *Entry
	if buffer, ok := value.(*Buffer); ok && len(key)+len(buffer.Bytes) <= maxInlineBytes {
		e = db.link(old, db.newInline(key, plainString, buffer.Bytes))
	} else if form, bytes := pack(key, value, maxPackedBytes); form != Boxed {
		e = db.link(old, db.newInline(key, form, bytes))
	} else {
		e = db.link(old, newBoxed(key, value))
	}
	db.deadlines.set(e, deadline)
	db.space.changes++
	db.changed(key, events...)
	return e
}

// PutAnew is [DB.Put] for a value that is no successor to the old one: the key
// counts as created, even if it existed.
func (db *DB) PutAnew(key []byte, value Value, deadline Deadline, events ...Event) *Entry {
	if old := db.Edit(key); old != nil {
		db.drop(old)
	}
	return db.Put(key, nil, value, deadline, events...)
}

// Delete removes an entry.
func (db *DB) Delete(e *Entry, events ...Event) {
	db.space.changes++
	db.drop(e, events...)
}

// drop is Delete for a removal that does not count as a change of its own.
func (db *DB) drop(e *Entry, events ...Event) {
	db.unlink(e, events...)
	db.free(e)
}

func (db *DB) unlink(e *Entry, events ...Event) {
	db.BeforeChange(e)
	db.deadlines.set(e, NoDeadline)
	db.partDeadlines.forget(e)
	db.table.Delete(e.Key())
	db.entryBytes -= e.MemoryBytes()
	db.changed(e.Key(), events...)
}

// Move gives an entry's value and deadline to another key, which may be in another
// database, and replaces whatever is there.
func (db *DB) Move(e *Entry, target *DB, key []byte, departure, arrival Event) {
	value, deadline := db.Value(e), db.Deadline(e)
	if !e.isBoxed() && len(key) > len(e.Key()) {
		value = value.Clone() // It may need a box now, which must not share the memory of e.
	}
	db.unlink(e)
	target.PutAnew(key, value, deadline).usage = e.usage
	db.changed(e.Key(), departure)
	target.changed(key, arrival)
	if !e.isBoxed() { // A box's value lives on.
		db.free(e)
	}
}

// SetDeadline changes when an entry expires.
func (db *DB) SetDeadline(e *Entry, deadline Deadline, event Event) {
	db.BeforeChange(e)
	db.deadlines.set(e, deadline)
	db.space.changes++
	db.changed(e.Key(), event)
}

// link puts fresh in the table. It inherits the deadline and the record of use
// of old, if there is one.
func (db *DB) link(old, fresh *Entry) *Entry {
	fresh.setColor(db.color)
	db.entryBytes += fresh.MemoryBytes()
	if fresh.isBoxed() {
		db.partDeadlines.track(fresh)
	}
	if old == nil {
		fresh.usage = db.space.initialUsage()
		db.table.Add(fresh)
		db.space.observer.KeyEvent(db, fresh.Key(), Created.Event("new"))
		return fresh
	}
	db.entryBytes -= old.MemoryBytes()
	fresh.usage = old.usage
	db.deadlines.handOver(old, fresh)
	db.partDeadlines.forget(old)
	db.table.Replace(fresh)
	db.free(old)
	return fresh
}
