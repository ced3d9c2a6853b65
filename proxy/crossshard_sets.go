package proxy

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// scoredSet is a set or a sorted set; the members of a plain set score 1.
type scoredSet struct {
	scores map[string]float64
	weight float64
}

// combination is the operator and options of SUNION, ZINTER and their like.
type combination struct {
	operator   string // the command's name without its first letter
	aggregate  func(total, next float64) float64
	weights    []float64
	withScores bool
	limit      int
}

// parseCombination reads options that a shard has already accepted.
func parseCombination(cmd call, operands []operand) (c combination, ok bool) {
	c.operator = cmd.spec.Name[1:]
	c.aggregate = aggregates["sum"]
	c.weights = slices.Repeat([]float64{1}, len(operands))
	for options := cmd.args[operands[len(operands)-1].index+1:]; len(options) > 0; options = options[1:] {
		switch name := options[0]; {
		case command.Is(name, "withscores"):
			c.withScores = true
		case command.Is(name, "weights") && len(options) > len(operands):
			for i := range c.weights {
				options = options[1:]
				c.weights[i], _ = strconv.ParseFloat(string(options[0]), 64)
			}
		case command.Is(name, "limit") && len(options) > 1:
			options = options[1:]
			limit, _ := resp.ParseInt(options[0])
			c.limit = int(limit)
		case command.Is(name, "aggregate") && len(options) > 1:
			options = options[1:]
			if c.aggregate = aggregates[strings.ToLower(string(options[0]))]; c.aggregate == nil {
				return c, false
			}
		default:
			return c, false
		}
	}
	return c, true
}

// aggregates compare rather than call min and max, which treat NaN and -0 unlike Redis.
var aggregates = map[string]func(total, next float64) float64{
	"sum": func(total, next float64) float64 { return zeroIfNaN(total + next) },
	"min": func(total, next float64) float64 {
		if next < total {
			return next
		}
		return total
	},
	"max": func(total, next float64) float64 {
		if next > total {
			return next
		}
		return total
	},
}

func zeroIfNaN(score float64) float64 {
	if math.IsNaN(score) {
		return 0
	}
	return score
}

func (t *task) combineSets(cmd call) []byte {
	operands := t.operands(cmd)
	if failure := t.rehearse(cmd, operands); failure != nil {
		return failure
	}
	sizeBytes, failure := t.inspect(operands)
	if failure != nil {
		return failure
	}
	for _, o := range operands {
		t.send(t.linkTo(o.owner), "SMEMBERS", o.key)
	}
	return t.combine(cmd, operands, sizeBytes)
}

func (t *task) combineSortedSets(cmd call) []byte {
	operands := t.operands(cmd)
	sizeBytes, failure := t.inspect(operands)
	if failure != nil {
		return failure
	}
	if slices.ContainsFunc(operands, func(o operand) bool { return o.kind != "none" && o.kind != "set" && o.kind != "zset" }) {
		return errorReply(command.ErrWrongType)
	}
	if failure := t.rehearse(cmd, operands); failure != nil {
		return failure
	}
	for i, o := range operands {
		if o.kind == "set" {
			t.send(t.linkTo(o.owner), "SMEMBERS", o.key)
		} else {
			operands[i].kind = "zset"
			t.send(t.linkTo(o.owner), "ZRANGE", o.key, "0", "-1", "WITHSCORES")
		}
	}
	return t.combine(cmd, operands, sizeBytes)
}

// combine computes the reply from the members that have been asked for.
func (t *task) combine(cmd call, operands []operand, sizeBytes int) (reply []byte) {
	contents, protocol := t.collect(), t.lane.protocol
	if failure := firstError(contents); failure != nil {
		return failure
	}
	c, ok := parseCombination(cmd, operands)
	if !ok {
		return errorReply(command.ErrSyntax)
	}
	t.compute(sizeBytes, func() {
		inputs := make([]scoredSet, len(operands))
		for i, content := range contents {
			inputs[i] = scoredSet{decodeScores(content, operands[i].kind == "zset"), c.weights[i]}
		}
		switch result := c.apply(inputs); {
		case c.operator == "intercard" && c.limit > 0:
			reply = intReply(min(len(result), c.limit))
		case c.operator == "intercard":
			reply = intReply(len(result))
		case cmd.spec.Group == "set":
			reply = resp.AppendSetHeader(nil, protocol, len(result))
			for member := range result {
				reply = appendStrings(reply, member)
			}
		default:
			reply = appendByScore(nil, protocol, result, c.withScores)
		}
	})
	return reply
}

func decodeScores(content resp.Value, scored bool) map[string]float64 {
	scores := make(map[string]float64, len(content.Elements))
	for rest := content.Elements; len(rest) > 0; rest = rest[1:] {
		member, score := rest[0], resp.Value{Text: []byte("1")}
		switch {
		case len(member.Elements) == 2: // RESP3 pairs them up.
			member, score = member.Elements[0], member.Elements[1]
		case scored && len(rest) > 1:
			rest = rest[1:]
			score = rest[0]
		}
		scores[member.String()], _ = strconv.ParseFloat(score.String(), 64)
	}
	return scores
}

// apply may reuse the inputs' maps.
func (c combination) apply(inputs []scoredSet) map[string]float64 {
	if c.operator == "diff" {
		for _, input := range inputs[1:] {
			for member := range input.scores {
				delete(inputs[0].scores, member)
			}
		}
		return inputs[0].scores
	}
	// Redis adds up from the smallest input, and the order shows in the last digit of a sum.
	slices.SortStableFunc(inputs, func(a, b scoredSet) int { return cmp.Compare(len(a.scores), len(b.scores)) })
	result := map[string]float64{}
	for i, input := range inputs {
		if c.operator == "union" || i == 0 {
			for member, score := range input.scores {
				score = zeroIfNaN(score * input.weight)
				if total, present := result[member]; present {
					score = c.aggregate(total, score)
				}
				result[member] = score
			}
			continue
		}
		for member, total := range result {
			if score, present := input.scores[member]; present {
				result[member] = c.aggregate(total, float64(score*input.weight))
			} else {
				delete(result, member)
			}
		}
	}
	return result
}

func appendByScore(dst []byte, protocol resp.Protocol, scores map[string]float64, withScores bool) []byte {
	type entry struct {
		member string
		score  float64
	}
	entries := make([]entry, 0, len(scores))
	for member, score := range scores {
		entries = append(entries, entry{member, score})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.member, b.member)) })

	paired, length := withScores && protocol == resp.RESP3, len(entries)
	if withScores && !paired {
		length *= 2
	}
	dst = resp.AppendArrayHeader(dst, length)
	for _, e := range entries {
		if paired {
			dst = resp.AppendArrayHeader(dst, 2)
		}
		if dst = appendStrings(dst, e.member); withScores {
			dst = resp.AppendDouble(dst, protocol, e.score)
		}
	}
	return dst
}
