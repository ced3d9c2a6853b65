package rdb

import "fmt"

const streamIDBytes = 16

// streamCopier walks a stream, and writes it in the same or an older type. Each
// type only adds fields to the one before, so writing an older one is leaving out.
type streamCopier struct {
	r        *Reader
	w        *Writer // nil to write nothing
	from, to Type
	// refuse is told of what an older type cannot hold.
	refuse func(reason error)
}

// since returns the copier for fields that came with a type, and whether the
// stream has them.
func (c streamCopier) since(added Type) (fields streamCopier, present bool) {
	if c.to < added {
		c.w = nil
	}
	return c, c.from >= added
}

func (c streamCopier) copyStream() {
	for range c.each {
		c.text() // A node's first ID, and its entries.
		c.text()
	}
	c.numbers(3) // The length, and the last ID.
	if c, present := c.since(TypeStream2); present {
		c.numbers(5) // The first ID, the highest deleted ID, and the entries ever added.
	}
	for range c.each {
		c.copyGroup()
	}
	if c, present := c.since(TypeStream4); present {
		c.copyProducers()
	}
}

func (c streamCopier) copyGroup() {
	c.text()
	c.numbers(2) // The last ID delivered.
	if c, present := c.since(TypeStream2); present {
		c.numbers(1) // The entries read.
	}
	c.copyDeliveries(c.number())
}

// copyDeliveries copies the rest of a group, after the count of its pending entries.
func (c streamCopier) copyDeliveries(count uint64) {
	for ; count > 0 && c.r.fault == nil; count-- { // An ID, a time and a count of deliveries.
		c.raw(streamIDBytes + 8)
		c.numbers(1)
	}
	for range c.each {
		c.copyConsumer()
		for range c.each {
			c.raw(streamIDBytes)
		}
	}
	if c, present := c.since(TypeStream5); present {
		for range c.each {
			if c.raw(streamIDBytes); c.to < TypeStream5 {
				c.refuse(fmt.Errorf("%w: a stream with entries that XNACK has released needs Redis 8.8", ErrUnsupported))
			}
		}
	}
}

// copyConsumer stops before the IDs of its pending entries.
func (c streamCopier) copyConsumer() {
	c.text()
	c.copyConsumerTimes()
}

func (c streamCopier) copyConsumerTimes() {
	c.raw(8) // When it was last seen.
	if c, present := c.since(TypeStream3); present {
		c.raw(8) // When it was last active.
	}
}

// copyProducers copies what XADD IDMP remembers of recent messages.
func (c streamCopier) copyProducers() {
	c.numbers(2) // For how long, and how many.
	for range c.each {
		c.text()
		for range c.each {
			c.text()
			c.numbers(2)
		}
	}
	c.numbers(2) // Messages added, and duplicates refused.
}

// each copies a count, and yields that many times or until a fault.
func (c streamCopier) each(yield func() bool) {
	for count := c.number(); count > 0 && c.r.fault == nil && yield(); count-- {
		continue
	}
}

func (c streamCopier) number() uint64 {
	number := c.r.Length()
	if c.w != nil {
		c.w.Length(number)
	}
	return number
}

func (c streamCopier) numbers(count int) {
	for range count {
		c.number()
	}
}

func (c streamCopier) text() {
	if c.w == nil {
		c.r.skipString()
	} else {
		c.w.String(c.r.String())
	}
}

func (c streamCopier) raw(length uint64) {
	if data := c.r.Raw(length); c.w != nil {
		c.w.Raw(data)
	}
}
