package crossshard

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// sortChunk bounds the lookups that SORT has under way, and the elements in one of its writes.
const sortChunk = 1024

const errSortScore = resp.ServerError("ERR One or more scores can't be converted into double")

var errPatternLeavesPool = errors.New("a route sends a key of its BY or GET pattern to another pool")

// sorting is one SORT or SORT_RO.
type sorting struct {
	task *task.Task
	// operands are the sorted key and, if it stores, the destination.
	operands           []operand
	descending, asText bool
	offset, count      int64
	by                 []byte // a pattern with a star, or nil to sort by the elements
	keepsOrder         bool   // BY had no star
	gets               [][]byte
	fetchedBytes       int
}

// sortKey is SORT and SORT_RO. In the lists that it passes around, nil is a missing value.
func sortKey(t *task.Task, cmd *call.Call) commit.Plan {
	s := &sorting{task: t, operands: operandsOf(t, cmd), count: -1}
	if err := s.parse(cmd); err != nil {
		return commit.Answered(outcome.Error(err))
	}
	elements, stop := s.ordered()
	if stop != nil {
		return *stop
	}
	if len(s.gets) > 0 {
		if elements, stop = s.lookUp(elements, s.gets); stop != nil {
			return *stop
		}
	}
	if s.stores() {
		return s.store(elements)
	}
	reply := resp.AppendArrayHeader(nil, len(elements))
	for _, element := range elements {
		if element == nil {
			reply = resp.AppendNull(reply, t.State().Protocol)
		} else {
			reply = resp.AppendBulk(reply, element)
		}
	}
	return commit.Answered(outcome.Of(reply))
}

func (s *sorting) stores() bool { return len(s.operands) > 1 }

func (s *sorting) parse(cmd *call.Call) error {
	for args, size := cmd.Args[2:], 0; len(args) > 0; args = args[size:] {
		is := func(option string, values int) bool {
			size = 1 + values
			return command.Is(args[0], option) && len(args) >= size
		}
		switch {
		case is("asc", 0):
			s.descending = false
		case is("desc", 0):
			s.descending = true
		case is("alpha", 0):
			s.asText = true
		case is("limit", 2):
			var offsetOK, countOK bool
			s.offset, offsetOK = resp.ParseInt(args[1])
			if s.count, countOK = resp.ParseInt(args[2]); !offsetOK || !countOK {
				return command.ErrNotInteger
			}
		case is("store", 1) && cmd.Spec.Flags.Has(command.Write):
		case is("by", 1):
			s.by, s.keepsOrder = args[1], s.keepsOrder || !bytes.Contains(args[1], []byte("*"))
		case is("get", 1):
			s.gets = append(s.gets, args[1])
		default:
			return command.ErrSyntax
		}
	}
	return nil
}

// ordered returns the elements in order and within the limit, or the plan that ends the command.
func (s *sorting) ordered() (elements [][]byte, stop *commit.Plan) {
	t, source := s.task, &s.operands[0]
	ask(t, source.owner, "MEMORY", "USAGE", source.key)
	reads, failure := find(t, s.operands[:1])
	if !failure.IsError() {
		failure, _ = reads.FirstError()
	}
	if failure.IsError() {
		return nil, new(refuse(failure))
	}
	if s.keepsOrder && s.stores() && source.exists {
		// A set has no order, and what is stored must not be left to chance.
		ask(t, source.owner, "TYPE", source.key)
		switch kind := t.Collect()[0]; {
		case !kind.Succeeded():
			return nil, new(refuse(kind.Reply()))
		case kind.String() == "set":
			s.keepsOrder, s.asText, s.by = false, true, nil
		}
	}

	// The key's shard sorts where it can. It compares text by its locale, which STORE does not.
	words := []string{"SORT_RO", source.key}
	atShard := s.keepsOrder || s.by == nil && (!s.asText || !s.stores())
	if s.keepsOrder || !atShard {
		words = append(words, "BY", "nosort")
	}
	if atShard {
		words = append(words, s.shardOptions()...)
	}
	if !atShard || s.count < 0 {
		if failure := checkSize(t, s.operands, int(reads[0].Int)); failure.IsError() {
			return nil, new(refuse(failure))
		}
	}
	if s.stores() {
		ask(t, source.owner, words...)
	} else {
		t.Send(source.owner, words...)
	}
	listed := t.Collect()[0]
	if !listed.Succeeded() {
		return nil, new(answer(listed.Reply()))
	}
	if failure := s.noteFetched(len(listed.Raw), *source); failure.IsError() {
		return nil, new(refuse(failure))
	}
	for _, element := range listed.Elements {
		elements = append(elements, present(element.Text))
	}
	if atShard {
		return elements, nil
	}
	return s.sortHere(elements)
}

func (s *sorting) shardOptions() []string {
	words := []string{"LIMIT", strconv.FormatInt(s.offset, 10), strconv.FormatInt(s.count, 10)}
	if s.descending {
		words = append(words, "DESC")
	}
	if s.asText {
		words = append(words, "ALPHA")
	}
	return words
}

// present tells an empty value from a missing one.
func present(text []byte) []byte {
	if text == nil {
		return []byte{}
	}
	return text
}

// noteFetched counts a reply, which came for some key, against the limit.
func (s *sorting) noteFetched(sizeBytes int, from operand) (failure outcome.Reply) {
	if s.fetchedBytes += sizeBytes; s.fetchedBytes <= maxFetchedBytes {
		return failure
	}
	return checkSize(s.task, append(s.operands, from), s.fetchedBytes)
}

func (s *sorting) sortHere(elements [][]byte) (sorted [][]byte, stop *commit.Plan) {
	weights := elements
	if s.by != nil {
		if weights, stop = s.lookUp(elements, [][]byte{s.by}); stop != nil {
			return nil, stop
		}
	}
	var err error
	s.task.Compute(s.fetchedBytes, func() { sorted, err = s.arrange(elements, weights) })
	if err != nil {
		return nil, new(commit.Answered(outcome.Error(err)))
	}
	sorted = sorted[min(max(s.offset, 0), int64(len(sorted))):]
	if s.count >= 0 {
		sorted = sorted[:min(s.count, int64(len(sorted)))]
	}
	return sorted, nil
}

// arrange orders elements by their weights. Equal numbers go by the elements, and equal texts keep their order.
func (s *sorting) arrange(elements, weights [][]byte) ([][]byte, error) {
	type item struct {
		element, weight []byte
		score           float64
	}
	items := make([]item, len(elements))
	for i, weight := range weights {
		if items[i] = (item{element: elements[i], weight: weight}); !s.asText && weight != nil {
			var ok bool
			if items[i].score, ok = number.ParseWeight(weight); !ok {
				return nil, errSortScore
			}
		}
	}
	slices.SortStableFunc(items, func(a, b item) int {
		if s.descending {
			a, b = b, a
		}
		switch {
		case !s.asText:
			return cmp.Or(cmp.Compare(a.score, b.score), bytes.Compare(a.element, b.element))
		case a.weight == nil && b.weight != nil:
			return -1
		case a.weight != nil && b.weight == nil:
			return 1
		}
		return bytes.Compare(a.weight, b.weight)
	})
	sorted := make([][]byte, len(items))
	for i := range items {
		sorted[i] = items[i].element
	}
	return sorted, nil
}

// lookUp returns what each pattern names for each element: with # the element,
// with key* a string, and with key*->field a hash's field.
func (s *sorting) lookUp(elements, patterns [][]byte) (values [][]byte, stop *commit.Plan) {
	t := s.task
	for chunk := range slices.Chunk(elements, max(sortChunk/len(patterns), 1)) {
		var asked []operand // each with the index of its value
		for _, element := range chunk {
			for _, pattern := range patterns {
				read := readOf(pattern, element)
				if values = append(values, nil); string(pattern) == "#" {
					values[len(values)-1] = element
					s.fetchedBytes += len(element)
				} else if read != nil {
					o := operand{index: len(values) - 1, key: read[1], owner: t.Pool().Owner([]byte(read[1]))}
					if o.owner.Pool != t.Pool() {
						t.CollectRaw()
						return nil, &commit.Plan{Refusal: errPatternLeavesPool}
					}
					asked = append(asked, o)
					ask(t, o.owner, read...)
				}
			}
		}
		for i, value := range t.Collect() {
			failure := s.noteFetched(len(value.Raw), asked[i])
			switch {
			case failure.IsError():
				return nil, new(refuse(failure))
			case value.Null, value.Reply().HasCode("WRONGTYPE "):
			case !value.Succeeded():
				return nil, new(refuse(value.Reply()))
			default:
				values[asked[i].index] = present(value.Text)
			}
		}
		// Missing values take room in the reply too.
		if failure := s.noteFetched(len(chunk)*len(patterns)*len("$-1\r\n"), s.operands[0]); failure.IsError() {
			return nil, new(refuse(failure))
		}
	}
	return values, nil
}

// readOf returns the command that reads what a pattern names, or nil if it has no star.
func readOf(pattern, element []byte) []string {
	prefix, suffix, hasStar := bytes.Cut(pattern, []byte("*"))
	if !hasStar {
		return nil
	}
	if keySuffix, field, _ := bytes.Cut(suffix, []byte("->")); len(field) > 0 {
		return []string{"HGET", string(slices.Concat(prefix, element, keySuffix)), string(field)}
	}
	return []string{"GET", string(slices.Concat(prefix, element, suffix))}
}

// store has the destination's shard SORT a temporary list that is in order already, which notifies with sortstore.
func (s *sorting) store(values [][]byte) commit.Plan {
	destination, name := s.operands[1], temporaryName()
	var writes []commit.Write
	for chunk := range slices.Chunk(values, sortChunk) {
		words := []string{"RPUSH", name}
		for _, value := range chunk {
			words = append(words, string(value))
		}
		writes = append(writes, write(destination.owner, words...))
	}
	return commit.Plan{
		Writes: append(writes, write(destination.owner, "SORT", name, "BY", "nosort", "STORE", destination.key), write(destination.owner, "UNLINK", name)),
		Reply:  resultAt(len(writes)),
	}
}
