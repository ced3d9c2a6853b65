package streamcmd

import (
	"bytes"
	"math"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// trimOptions are the options that XADD and XTRIM share.
type trimOptions struct {
	stream.Trim
	rule                   referenceRule
	hasThreshold, hasLimit bool
}

// parseNext consumes the next option if it is about trimming.
func (t *trimOptions) parseNext(o *parse.Options) (recognized bool, err error) {
	switch {
	case o.With("maxlen", 1):
		if err = t.beginThreshold(o); err != nil {
			break
		}
		if t.MaxLength, err = parse.Index(o.Next()); t.MaxLength < 0 {
			err = resp.ServerError("ERR The MAXLEN argument must be >= 0.")
		}
	case o.With("minid", 1):
		if err = t.beginThreshold(o); err == nil {
			t.MaxLength = math.MaxInt
			t.MinID, err = parseID(o.Next())
		}
	case o.With("limit", 1):
		t.hasLimit = true
		if t.Limit, err = parse.Index(o.Next()); t.Limit < 0 {
			err = resp.ServerError("ERR The LIMIT argument must be >= 0.")
		}
	default:
		return t.rule.take(o), nil
	}
	return true, err
}

func (t *trimOptions) beginThreshold(o *parse.Options) error {
	if t.hasThreshold {
		return resp.ServerError("ERR syntax error, MAXLEN and MINID options at the same time are not compatible")
	}
	t.hasThreshold = true
	if t.WholeNodes = o.With("~", 1); !t.WholeNodes {
		o.With("=", 1)
	}
	return nil
}

// finish checks the options together, and bounds the work of approximate trimming.
func (t *trimOptions) finish(c *commands.Context) error {
	const defaultNodes, defaultNodeEntries, maxNodeEntries = 100, 100, 10_000
	switch nodeEntries := c.Settings.StreamNodeEntries; {
	case t.Limit > 0 && !t.hasThreshold:
		return resp.ServerError("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
	case c.IsReplaying: // Redis passes an approximate trim on as an exact one, but leaves its LIMIT in.
		t.Limit = 0
	case t.hasLimit && !t.WholeNodes:
		return resp.ServerError("ERR syntax error, LIMIT cannot be used without the special ~ option")
	case t.hasLimit || !t.WholeNodes:
	case nodeEntries == 0:
		t.Limit = defaultNodes * defaultNodeEntries
	default:
		t.Limit = defaultNodes * int(min(nodeEntries, maxNodeEntries))
	}
	return nil
}

// isPlain reports whether there is a trim that [exactTrim] can restate.
func (t *trimOptions) isPlain() bool { return t.hasThreshold && !t.rule.concernsGroups() }

// apply counts no change, since XADD counts as one however much it trims. It
// passes on what it has done, unless the trim is plain.
func (t *trimOptions) apply(c *commands.Context, key []byte, draft *streamDraft) (removed int) {
	nodes := draft.Value.NodeCount()
	if t.isPlain() {
		removed = draft.Value.Trim(t.Trim)
	} else if t.hasThreshold {
		removed = deletion{draft, key, t.rule}.trim(c, t.Trim)
	}
	if removed > 0 {
		draft.CommitChanges(keyspace.Stream.Event("xtrim"), 0)
	} else if draft.Value.NodeCount() < nodes { // They held only deleted entries.
		draft.CommitChanges(metadataEvent(""), 0)
	}
	return removed
}

func xTrim(c *commands.Context, args [][]byte) error {
	var trim trimOptions
	for o := parse.Options(args[2:]); o.More(); {
		if recognized, err := trim.parseNext(&o); err != nil {
			return err
		} else if !recognized {
			return command.ErrSyntax
		}
	}
	if !trim.hasThreshold && trim.Limit == 0 {
		return resp.ServerError("ERR syntax error, XTRIM must be called with a trimming strategy")
	}
	if err := trim.finish(c); err != nil {
		return err
	}
	draft, err := keyspace.Open[stream.Stream](c.DB, args[1])
	if err != nil {
		return err
	}
	removed := trim.apply(c, args[1], &draft)
	c.Keyspace.CountChanges(removed)
	c.Effects.Replace()
	if removed > 0 && trim.isPlain() {
		c.PropagateAs("XTRIM", append(args[1:2:2], exactTrim(draft.Value)...)...)
	}
	c.Reply.Int(removed)
	return nil
}

// newID is the ID that XADD asks for: *, millis-* or millis-sequence.
type newID struct {
	stream.ID
	anyMillis, anySequence bool
}

func parseNewID(arg []byte) (id newID, err error) {
	if isSymbol(arg, "*") {
		return newID{anyMillis: true, anySequence: true}, nil
	}
	if millis, sequence, _ := bytes.Cut(arg, []byte("-")); isSymbol(sequence, "*") {
		arg, id.anySequence = millis, true
	}
	id.ID, err = parseID(arg)
	return id, err
}

// after fills in what was left open, for a stream whose last ID is given.
func (wanted newID) after(last stream.ID, nowMillis int64) (stream.ID, error) {
	next, ok := last.Next()
	id := wanted.ID
	if wanted.anyMillis {
		id.Millis = max(uint64(nowMillis), next.Millis)
	}
	switch {
	case !ok:
		return id, resp.ServerError("ERR The stream has exhausted the last possible ID, unable to add more items")
	case wanted.anySequence && id.Millis == next.Millis:
		return next, nil
	case id.Before(next):
		return id, resp.ServerError("ERR The ID specified in XADD is equal or smaller than the target stream top item")
	}
	return id, nil
}

type xAddRequest struct {
	trim      trimOptions
	mustExist bool
	id        newID
	pairs     [][]byte
}

func parseXAddRequest(c *commands.Context, o parse.Options) (request xAddRequest, err error) {
	for o.More() {
		if o.Flag("nomkstream") {
			request.mustExist = true
			continue
		}
		recognized, err := request.trim.parseNext(&o)
		if !recognized {
			request.id, err = parseNewID(o.Next())
			request.pairs, o = o, nil
		}
		if err != nil {
			return request, err
		}
	}
	switch err = request.trim.finish(c); {
	case err != nil:
	case len(request.pairs) == 0 || len(request.pairs)%2 != 0:
		err = command.WrongArity(c.Spec)
	case request.id == newID{}:
		err = resp.ServerError("ERR The ID specified in XADD must be greater than 0-0")
	case stream.PairBytes(request.pairs) > stream.MaxEntryBytes:
		err = resp.ServerError("ERR Elements are too large to be stored")
	}
	return request, err
}

func xAdd(c *commands.Context, args [][]byte) error {
	request, err := parseXAddRequest(c, parse.Options(args[2:]))
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[stream.Stream](c.DB, args[1])
	if err != nil || request.mustExist && !draft.Exists() {
		c.Reply.Null()
		return err
	}
	id, err := request.id.after(draft.Value.LastID, c.Keyspace.NowMillis)
	if err != nil {
		return err
	}
	draft.Value.Append(id, request.pairs, stream.NodeLimits{Bytes: int(c.Settings.StreamNodeMaxBytes), Entries: int(c.Settings.StreamNodeEntries)})
	draft.Commit(keyspace.Stream.Event("xadd"))
	if request.trim.isPlain() { // It is passed on as a part of XADD, and any other after XADD.
		request.trim.apply(c, args[1], &draft)
		propagateAdd(c, args[1], draft.Value, &request)
	} else {
		propagateAdd(c, args[1], draft.Value, &request)
		request.trim.apply(c, args[1], &draft)
	}
	replyWithID(c, id)
	return nil
}

// exactTrim restates a trim, which may have been approximate, as the length it left.
func exactTrim(s *stream.Stream) [][]byte {
	return [][]byte{[]byte("MAXLEN"), []byte("="), commands.Decimal(s.Len())}
}

func propagateAdd(c *commands.Context, key []byte, s *stream.Stream, request *xAddRequest) {
	if !c.Propagates() {
		return
	}
	var trim [][]byte
	if request.trim.isPlain() {
		trim = exactTrim(s)
	}
	c.PropagateAs("XADD", slices.Concat([][]byte{key}, trim, [][]byte{s.LastID.AppendTo(nil)}, request.pairs)...)
}
