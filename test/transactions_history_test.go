package test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const (
	// A chapter's keys end in a digit. The first hold numbers, and the others lists.
	numberKeys, listKeys = 4, 2
	// Checking takes time that is exponential in the operations in doubt, so a chapter ends at either bound.
	chapterOperations, chapterDoubts = 300, 5
)

// oneStore is the model's state. A list is its elements between spaces, and a key that is missing is "".
type oneStore [numberKeys + listKeys]string

func (s *oneStore) at(key string) *string { return &s[key[len(key)-1]-'0'] }

func bulkOrNull(value string) string {
	if value == "" {
		return "$-1\r\n"
	}
	return bulk(value)
}

func integer(value int) string { return fmt.Sprintf(":%d\r\n", value) }

const noSuchKey = "-ERR no such key\r\n"

// apply returns a command's reply.
func (s *oneStore) apply(words []string) string {
	name, first := words[0], s.at(words[1])
	switch name {
	case "GET":
		return bulkOrNull(*first)
	case "MGET":
		reply := fmt.Sprintf("*%d\r\n", len(words)-1)
		for _, key := range words[1:] {
			reply += bulkOrNull(*s.at(key))
		}
		return reply
	case "SET", "MSET":
		for pair := range slices.Chunk(words[1:], 2) {
			*s.at(pair[0]) = pair[1]
		}
		return ok
	case "INCR":
		number, _ := strconv.Atoi(*first)
		*first = strconv.Itoa(number + 1)
		return integer(number + 1)
	case "DEL":
		deleted := 0
		for _, key := range words[1:] {
			if *s.at(key) != "" {
				deleted, *s.at(key) = deleted+1, ""
			}
		}
		return integer(deleted)
	case "RENAME":
		if *first == "" {
			return noSuchKey
		}
		*first, *s.at(words[2]) = "", *first
		return ok
	case "RPUSH":
		*first = strings.TrimSpace(*first + " " + words[2])
		return integer(len(strings.Fields(*first)))
	case "LPOP", "LMOVE": // LEFT RIGHT
		head, rest, _ := strings.Cut(*first, " ")
		if *first = rest; name == "LMOVE" {
			*s.at(words[2]) = strings.TrimSpace(*s.at(words[2]) + " " + head)
		}
		return bulkOrNull(head)
	case "LRANGE": // 0 -1
		return string(resp.AppendCommand(nil, strings.Fields(*first)...))
	}
	panic("the model has no " + name)
}

// oneStoreModel takes commands that are applied as one, and their replies, or nil if those are unknown.
// An operation in doubt never returns, so one that was not applied can come after all others.
var oneStoreModel = porcupine.Model{
	Init: func() any { return oneStore{} },
	Step: func(state, input, output any) (bool, any) {
		store, _ := state.(oneStore)
		commands, _ := input.([][]string)
		replies, _ := output.([]resp.Value)
		for i, words := range commands {
			if want := store.apply(words); replies != nil && string(replies[i].Raw) != want {
				return false, nil
			}
		}
		return true, store
	},
}

// chapter is all the operations on one set of keys.
type chapter struct {
	prefix     string
	operations []porcupine.Operation
	doubts     int
}

func (c *chapter) key(index int) string { return c.prefix + strconv.Itoa(index) }

// history is what clients have asked and been told, to be held against one store.
type history struct {
	began     time.Time
	lastValue atomic.Int64

	mutex    sync.Mutex
	chapters []*chapter
}

// open returns the chapter that new operations belong to.
func (h *history) open() *chapter {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	last := len(h.chapters) - 1
	if last < 0 || len(h.chapters[last].operations) >= chapterOperations || h.chapters[last].doubts >= chapterDoubts {
		h.chapters = append(h.chapters, &chapter{prefix: fmt.Sprintf("history:%d:", last+1)})
	}
	return h.chapters[len(h.chapters)-1]
}

// begin returns what notes the operation's end.
func (h *history) begin(c *chapter, commands [][]string) (end func(outcome, []resp.Value)) {
	called := time.Since(h.began)
	return func(told outcome, replies []resp.Value) {
		operation := porcupine.Operation{Input: commands, Output: replies, Call: int64(called), Return: int64(time.Since(h.began))}
		h.mutex.Lock()
		defer h.mutex.Unlock()
		if told == unknown {
			operation.Output, operation.Return = nil, math.MaxInt64
			c.doubts++
		}
		if told != refused {
			c.operations = append(c.operations, operation)
		}
	}
}

func (h *history) perform(client *atomicClient, c *chapter, commands [][]string) outcome {
	end := h.begin(c, commands)
	told, replies := client.perform(commands...)
	end(told, replies)
	return told
}

// In a form, a to d are the keys of numbers, x and y those of lists, and # is a new value.
var historyForms = []string{
	"GET a", "GET a", "GET a", "SET a #", "INCR a", "INCR a", "DEL a", "RPUSH x #", "LPOP x", "LRANGE x 0 -1",
	"MSET a # b #", "MSET a # b # c # d #", "DEL a b", "RENAME a b", "LMOVE x y LEFT RIGHT", "LMOVE x y LEFT RIGHT",
	"GET a;GET b", "MGET a b c;LRANGE x 0 -1", wholeChapter, "INCR a;INCR b;INCR c", "GET a;SET b #;RPUSH x #",
	"SET a #;RENAME a b;INCR c", "RPUSH x #;LMOVE x y LEFT RIGHT;INCR a;RENAME a b",
}

const wholeChapter = "GET a;GET b;GET c;GET d;LRANGE x 0 -1;LRANGE y 0 -1"

func (h *history) fillIn(random *rand.Rand, c *chapter, form string) (commands [][]string) {
	numbers, lists := random.Perm(numberKeys), random.Perm(listKeys)
	for command := range strings.SplitSeq(form, ";") {
		words := strings.Fields(command)
		for i, word := range words {
			switch word {
			case "a", "b", "c", "d":
				words[i] = c.key(numbers[word[0]-'a'])
			case "x", "y":
				words[i] = c.key(numberKeys + lists[word[0]-'x'])
			case "#":
				words[i] = strconv.FormatInt(h.lastValue.Add(1000), 10) // INCR does not reach the next.
			}
		}
		commands = append(commands, words)
	}
	return commands
}

func (h *history) act(client *atomicClient) {
	switch c := h.open(); client.IntN(12) {
	case 0:
		h.readSeveral(client, c)
	case 1:
		h.writeIfUnchanged(client, c)
	default:
		h.perform(client, c, h.fillIn(client.Rand, c, pick(client.Rand, historyForms...)))
	}
}

// readSeveral notes a lone MGET as a GET of each key, since it is no snapshot against writes of single keys.
// That it is one against transactions is shown by the accounts.
func (h *history) readSeveral(client *atomicClient, c *chapter) {
	words := h.fillIn(client.Rand, c, "MGET a b c")[0]
	var ends []func(outcome, []resp.Value)
	for _, key := range words[1:] {
		ends = append(ends, h.begin(c, [][]string{{"GET", key}}))
	}
	if told, replies := client.perform(words); told == acknowledged {
		for i, end := range ends {
			end(told, []resp.Value{replies[0].At(i)})
		}
	}
}

// writeIfUnchanged notes what was read under WATCH as part of the transaction that follows.
func (h *history) writeIfUnchanged(client *atomicClient, c *chapter) {
	commands := h.fillIn(client.Rand, c, pick(client.Rand, "GET a;GET b;SET c #;INCR a", "GET a;GET b;INCR c;INCR c"))
	reads, rest := commands[:2], commands[2:]
	var seen []resp.Value
	for _, words := range slices.Concat([][]string{{"WATCH", reads[0][1], reads[1][1]}}, reads) {
		told, replies := client.perform(words)
		if told != acknowledged {
			client.hangUp()
			return
		}
		seen = append(seen, replies...)
	}
	end := h.begin(c, commands)
	client.watching = true
	told, replies := client.perform(rest...)
	client.watching = false
	end(told, append(seen[1:], replies...))
}

// readBack ends each chapter with what its keys hold, so that a write that was lost or came late shows.
func (h *history) readBack(client *atomicClient) {
	for _, c := range h.chapters {
		testkit.Eventually(client.load.t, "the history's keys are read", func() bool {
			return h.perform(client, c, h.fillIn(client.Rand, c, wholeChapter)) == acknowledged
		})
	}
}

func (h *history) check() (operations int, err error) {
	for _, c := range h.chapters {
		operations += len(c.operations)
		if result, info := porcupine.CheckOperationsVerbose(oneStoreModel, c.operations, testkit.Patience); result != porcupine.Ok {
			return operations, fmt.Errorf("the history of %s* is not shown to be linearizable: %s\n%s", c.prefix, result, c.describe(info))
		}
	}
	return operations, nil
}

// describe lists the end of the longest order that fits, and the first operations that it leaves out.
func (c *chapter) describe(info porcupine.LinearizationInfo) string {
	const shown = 20
	var longest []int
	for _, order := range slices.Concat(info.PartialLinearizations()...) {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var text strings.Builder
	list := func(index int) {
		o := c.operations[index]
		fmt.Fprintf(&text, "%v to %v: %v", time.Duration(o.Call), time.Duration(o.Return), o.Input)
		replies, _ := o.Output.([]resp.Value)
		for _, reply := range replies {
			fmt.Fprintf(&text, " %q", reply.Raw)
		}
		text.WriteByte('\n')
	}
	for _, index := range longest[max(len(longest)-shown, 0):] {
		list(index)
	}
	text.WriteString("and then none of these fits:\n")
	for index, listed := 0, 0; index < len(c.operations) && listed < shown; index++ {
		if !slices.Contains(longest, index) {
			list(index)
			listed++
		}
	}
	return text.String()
}
