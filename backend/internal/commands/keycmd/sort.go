package keycmd

import (
	"bytes"
	"cmp"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/commands/hashcmd"
	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/list"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/resp"
)

type sortQuery struct {
	mayStore, stores   bool
	destination        []byte
	descending, asText bool
	offset, count      int
	by                 []byte // a pattern with a star, or nil to sort by the elements
	keepsOrder         bool   // BY had no star
	gets               [][]byte
}

type sortItem struct {
	element []byte
	score   float64
	text    []byte // nil if its key is missing
}

func (q *sortQuery) parse(args [][]byte) (err error) {
	q.count = -1
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case o.Flag("asc"):
			q.descending = false
		case o.Flag("desc"):
			q.descending = true
		case o.Flag("alpha"):
			q.asText = true
		case o.With("limit", 2):
			q.offset, q.count, err = parse.Indexes(o.Next(), o.Next())
		case q.mayStore && o.With("store", 1):
			q.stores, q.destination = true, o.Next()
		case o.With("by", 1):
			q.by = o.Next()
			q.keepsOrder = q.keepsOrder || !bytes.Contains(q.by, []byte("*"))
		case o.With("get", 1):
			q.gets = append(q.gets, o.Next())
		default:
			err = command.ErrSyntax
		}
	}
	return err
}

func (q sortQuery) run(c *commands.Context, args [][]byte) error {
	if err := q.parse(args[2:]); err != nil {
		return err
	}
	items, err := q.collect(c, args[1])
	if err == nil && !q.keepsOrder {
		err = q.sort(c, items)
	}
	if err != nil {
		return err
	}
	items = items[min(max(q.offset, 0), len(items)):]
	if q.count >= 0 {
		items = items[:min(q.count, len(items))]
	}
	if len(q.gets) == 0 {
		q.gets = [][]byte{[]byte("#")}
	}
	emit, result := c.Reply.BulkOrNull, new(list.List)
	if q.stores {
		emit = func(value []byte, _ bool) { result.Push(c.Settings.ListLimit(), quicklist.Tail, value) }
	} else {
		c.Reply.Array(len(items) * len(q.gets))
	}
	for _, item := range items {
		for _, pattern := range q.gets {
			emit(lookUpPattern(c, pattern, item.element))
		}
	}
	if q.stores {
		c.StoreResult(q.destination, result, keyspace.List.Event("sortstore"))
		c.Keyspace.CountChanges(max(result.Len()-1, 0)) // Redis counts each element here.
		c.Reply.Int(result.Len())
	}
	return nil
}

// collect returns the elements at key, in their own order if that is to be kept.
func (q *sortQuery) collect(c *commands.Context, key []byte) (items []sortItem, err error) {
	entry := c.DB.Read(key)
	if entry == nil {
		return nil, nil
	}
	add := func(element []byte) { items = append(items, sortItem{element: append([]byte{}, element...)}) }
	switch value := c.DB.Value(entry).(type) {
	case *list.List:
		for element := range value.All() {
			add(element.Bytes(nil))
		}
	case *zset.Set:
		for member := range value.All() {
			add(member)
		}
	case *set.Set:
		for member := range value.All() {
			add(member)
		}
		// A set has no order, and what is stored or given to a script must not be left to chance.
		if q.keepsOrder && (q.stores || c.InScript) {
			q.keepsOrder, q.asText, q.by = false, true, nil
		}
		return items, nil
	default:
		return nil, keyspace.ErrWrongType
	}
	if q.keepsOrder && q.descending {
		slices.Reverse(items)
	}
	return items, nil
}

func (q *sortQuery) sort(c *commands.Context, items []sortItem) error {
	for i := range items {
		item := &items[i]
		weight, found := item.element, true
		if q.by != nil {
			weight, found = lookUpPattern(c, q.by, item.element)
		}
		switch {
		case !found:
		case q.asText:
			item.text = append([]byte{}, weight...)
		default:
			var ok bool
			if item.score, ok = number.ParseWeight(weight); !ok {
				return resp.ServerError("ERR One or more scores can't be converted into double")
			}
		}
	}
	slices.SortStableFunc(items, func(a, b sortItem) int {
		if q.descending {
			a, b = b, a
		}
		switch {
		case !q.asText:
			return cmp.Or(cmp.Compare(a.score, b.score), bytes.Compare(a.element, b.element))
		case a.text == nil && b.text != nil:
			return -1
		case a.text != nil && b.text == nil:
			return 1
		}
		return bytes.Compare(a.text, b.text)
	})
	return nil
}

// lookUpPattern reads what a pattern of BY or GET names for an element: with #
// the element, with key* a string, and with key*->field a hash's field.
func lookUpPattern(c *commands.Context, pattern, element []byte) (value []byte, found bool) {
	if string(pattern) == "#" {
		return element, true
	}
	prefix, suffix, hasStar := bytes.Cut(pattern, []byte("*"))
	if !hasStar {
		return nil, false
	}
	if keySuffix, field, _ := bytes.Cut(suffix, []byte("->")); len(field) > 0 {
		h, _, err := hashcmd.Peek(c, slices.Concat(prefix, element, keySuffix))
		if err != nil {
			return nil, false
		}
		return h.Get(field)
	}
	value, found, err := c.DB.ReadString(slices.Concat(prefix, element, suffix))
	return value, found && err == nil
}
