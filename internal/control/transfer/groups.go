package transfer

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"

	"keyway/internal/redis/resp"
)

const (
	// maxReviewedStreams are compared in one pipeline, and pendingPage entries of each.
	maxReviewedStreams = 256
	pendingPage        = 256
)

// groupReview says what to compare of a stream, beside its groups' consumers and
// counts of entries read. The copy is at the follower's offset, and the source may be
// further: whatever that hides was done later, and so is in the next barrier's review.
type groupReview struct {
	// everything stands for all of its pending entries.
	everything bool
	reads      []pendingRange
	// claims counts the entries that may have come in before those of a read.
	claims int
}

// pendingRange is the first count pending entries from start on.
type pendingRange struct {
	key   keyID
	group string
	// consumer is empty for all of them, or has one name.
	consumer []string
	start    string
	count    int
}

func (r pendingRange) question(start, end string, count int) question {
	return question{r.key, append([]string{"XPENDING", r.key.name, r.group, start, end, strconv.Itoa(count)}, r.consumer...)}
}

func (u *unreplicated) review(key keyID) *groupReview {
	if u.reviews[key] == nil {
		u.reviews[key] = new(groupReview)
	}
	return u.reviews[key]
}

// noteRead reads: XREADGROUP [GROUP group consumer | COUNT n | BLOCK n | CLAIM n | NOACK] ... STREAMS key ... id ...
func (u *unreplicated) noteRead(seen monitored) {
	read, rest := pendingRange{count: math.MaxInt32}, seen.args[1:]
	for len(rest) > 2 && !is(rest[0], "streams") {
		switch {
		case is(rest[0], "group"):
			read.group, read.consumer, rest = string(rest[1]), []string{string(rest[2])}, rest[2:]
		case is(rest[0], "count") && parseNumber(rest[1]) > 0:
			read.count = min(parseNumber(rest[1]), math.MaxInt32)
		}
		rest = rest[1:]
	}
	keys := rest[1 : 1+(len(rest)-1)/2]
	for i, name := range keys {
		read.key, read.start = keyID{seen.database, string(name)}, "("+string(rest[1+len(keys)+i])
		if u.exposed[read.key] != exposedStream {
			continue
		}
		if review := u.review(read.key); read.start != "(>" {
			review.reads = append(review.reads, read)
		}
	}
}

// reviewGroups brings the groups of the noted streams into line with the source's.
func (f *follower) reviewGroups(ctx context.Context) error {
	reviews := f.unreplicated.reviews
	for keys := range slices.Chunk(slices.Collect(maps.Keys(reviews)), maxReviewedStreams) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		ranges, err := f.reviewPositions(keys)
		for len(ranges) > 0 && err == nil {
			page := min(len(ranges), maxReviewedStreams)
			var further []pendingRange
			further, err = f.reviewPending(ranges[:page])
			ranges = append(ranges[page:], further...)
		}
		if err != nil {
			return err
		}
		for _, key := range keys {
			delete(reviews, key)
		}
	}
	return f.settle()
}

// askTargets puts each question to the target of its key.
func (f *follower) askTargets(questions []question) ([]resp.Value, error) {
	answers, positions := make([]resp.Value, len(questions)), map[int][]int{}
	for i, q := range questions {
		target := f.route(q.key.database, []byte(q.key.name))
		positions[target] = append(positions[target], i)
	}
	for _, own := range positions {
		asked := make([]question, len(own))
		for i, position := range own {
			asked[i] = questions[position]
		}
		l, err := f.linkFor(asked[0].key)
		if err != nil {
			return nil, err
		}
		replies, err := askAbout(l.ask, asked)
		if err != nil {
			return nil, err
		}
		for i, position := range own {
			answers[position] = replies[i]
		}
	}
	return answers, nil
}

// amend sends a correction. A stream that has changed too much for it has been
// written since, and the stream of writes puts that right.
func (f *follower) amend(key keyID, args ...string) error {
	l, err := f.linkFor(key)
	if err != nil {
		return err
	}
	f.unreplicated.amended[key] = true
	l.command(sent{optional: true}, args...)
	return l.flushIfFull()
}

func field(entry resp.Value, name string) resp.Value {
	value, _ := entry.Field(name)
	return value
}

// reviewPositions corrects the groups' counts of entries read and their consumers,
// and returns the pending entries to compare.
func (f *follower) reviewPositions(keys []keyID) (ranges []pendingRange, err error) {
	var questions, lackingConsumers []question
	for _, key := range keys {
		if !f.isDirty(key.database, []byte(key.name)) {
			questions = append(questions, question{key, []string{"XINFO", "GROUPS", key.name}})
		}
	}
	copies, err := f.askTargets(questions)
	if err != nil {
		return nil, err
	}
	originals, err := askAbout(f.source.ask, questions)
	if err != nil {
		return nil, err
	}
	for i, q := range questions {
		review, byName := f.unreplicated.reviews[q.key], map[string]resp.Value{}
		for _, read := range review.reads {
			read.count += review.claims
			ranges = append(ranges, read)
		}
		for _, group := range originals[i].Elements {
			byName[field(group, "name").String()] = group
		}
		for _, copied := range copies[i].Elements {
			name := field(copied, "name").String()
			original, exists := byName[name]
			if !exists {
				continue
			}
			if review.everything && field(copied, "pending").Int > 0 {
				ranges = append(ranges, pendingRange{key: q.key, group: name, start: "-", count: math.MaxInt})
			}
			if field(original, "consumers").Int != field(copied, "consumers").Int {
				lackingConsumers = append(lackingConsumers, question{q.key, []string{"XINFO", "CONSUMERS", q.key.name, name}})
			}
			if err := f.amendEntriesRead(q.key, original, copied); err != nil {
				return nil, err
			}
		}
	}
	return ranges, f.addConsumers(lackingConsumers)
}

func (f *follower) amendEntriesRead(key keyID, original, copied resp.Value) error {
	entriesRead := func(group resp.Value) int64 {
		if read := field(group, "entries-read"); !read.Null {
			return read.Int
		}
		return -1
	}
	last := field(original, "last-delivered-id").String()
	if last != field(copied, "last-delivered-id").String() || entriesRead(original) == entriesRead(copied) {
		return nil
	}
	return f.amend(key, "XGROUP", "SETID", key.name, field(original, "name").String(), last,
		"ENTRIESREAD", strconv.FormatInt(entriesRead(original), 10))
}

// addConsumers takes questions of the form XINFO CONSUMERS key group.
func (f *follower) addConsumers(questions []question) error {
	answers, err := askAbout(f.source.ask, questions)
	if err != nil {
		return err
	}
	for i, q := range questions {
		for _, consumer := range answers[i].Elements {
			if err := f.amend(q.key, "XGROUP", "CREATECONSUMER", q.key.name, q.args[3], field(consumer, "name").String()); err != nil {
				return err
			}
		}
	}
	return nil
}

// delivery is a row of XPENDING.
type delivery struct {
	id, consumer      string
	idleMillis, count int64
}

func deliveriesIn(page resp.Value) (deliveries []delivery) {
	for _, row := range page.Elements {
		if cells := row.Elements; len(cells) >= 4 {
			deliveries = append(deliveries, delivery{cells[0].String(), cells[1].String(), cells[2].Int, cells[3].Int})
		}
	}
	return deliveries
}

// reviewPending corrects a page of each range, and returns what is left of them.
func (f *follower) reviewPending(ranges []pendingRange) (further []pendingRange, err error) {
	var questions []question
	for _, r := range ranges {
		questions = append(questions, r.question(r.start, "+", min(r.count, pendingPage)))
	}
	pages, err := f.askTargets(questions)
	if err != nil {
		return nil, err
	}
	questions = questions[:0]
	var copies [][]delivery
	for i, r := range ranges {
		page := deliveriesIn(pages[i])
		if len(page) == 0 {
			continue
		}
		last := page[len(page)-1].id
		copies, questions = append(copies, page), append(questions, r.question(page[0].id, last, math.MaxInt32))
		if r.start, r.count = "("+last, r.count-len(page); len(page) == pendingPage && r.count > 0 {
			further = append(further, r)
		}
	}
	if pages, err = askAbout(f.source.ask, questions); err != nil {
		return nil, err
	}
	var claims []question
	for i, q := range questions {
		for _, d := range deliveredAgain(deliveriesIn(pages[i]), copies[i]) {
			claims = append(claims, question{q.key, []string{"XCLAIM", q.key.name, q.args[2], d.consumer, "0", d.id,
				"IDLE", strconv.FormatInt(d.idleMillis, 10), "RETRYCOUNT", strconv.FormatInt(d.count, 10), "JUSTID"}})
		}
	}
	return further, f.claimExisting(claims)
}

// deliveredAgain returns the originals that their consumer has had more often than the copies say.
func deliveredAgain(originals, copies []delivery) []delivery {
	byID := map[string]delivery{}
	for _, d := range copies {
		byID[d.id] = d
	}
	return slices.DeleteFunc(originals, func(d delivery) bool {
		copied, exists := byID[d.id]
		return !exists || copied.consumer != d.consumer || copied.count >= d.count
	})
}

// claimExisting leaves out the entries that have been deleted, since XCLAIM would end
// their being pending. Those cannot be delivered again either.
func (f *follower) claimExisting(claims []question) error {
	const idPosition = 5
	var questions []question
	for _, claim := range claims {
		id := claim.args[idPosition]
		questions = append(questions, question{claim.key, []string{"XRANGE", claim.key.name, id, id}})
	}
	entries, err := f.askTargets(questions)
	if err != nil {
		return err
	}
	for i, claim := range claims {
		if len(entries[i].Elements) == 0 {
			continue
		}
		f.writes.Add(1)
		if err := f.amend(claim.key, claim.args...); err != nil {
			return err
		}
	}
	return nil
}
