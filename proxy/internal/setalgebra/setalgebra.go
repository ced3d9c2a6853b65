// Package setalgebra computes SUNION, ZINTER and their like from the members of their
// keys, for when those are on different shards. Scores come out as Redis's, to the last digit.
package setalgebra

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Input is a shard's reply to SMEMBERS or, if Scored, to ZRANGE WITHSCORES.
type Input struct {
	Members resp.Value
	Scored  bool
}

// scoredSet is a set or a sorted set; the members of a plain set score 1.
type scoredSet struct {
	scores map[string]float64
	weight float64
}

// Combination is the operator and options of SUNION, ZINTER and their like.
type Combination struct {
	operator   string // the command's name without its first letter
	sorted     bool
	aggregate  func(total, next float64) float64
	weights    []float64
	withScores bool
	limit      int
}

// Parse reads the options after the keys, which a shard has already accepted.
func Parse(spec *command.Spec, keys int, options [][]byte) (c Combination, ok bool) {
	c.operator, c.sorted = spec.Name[1:], spec.Group != "set"
	c.aggregate = aggregates["sum"]
	c.weights = slices.Repeat([]float64{1}, keys)
	for ; len(options) > 0; options = options[1:] {
		switch name := options[0]; {
		case command.Is(name, "withscores"):
			c.withScores = true
		case command.Is(name, "weights") && len(options) > keys:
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
			if c.aggregate = aggregates[strings.ToLower(string(command.Echoed(options[0])))]; c.aggregate == nil {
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

// Reply answers the command, given an input for each of its keys.
func (c Combination) Reply(protocol resp.Protocol, inputs []Input) []byte {
	sets := make([]scoredSet, len(inputs))
	for i, input := range inputs {
		sets[i] = scoredSet{decodeScores(input.Members, input.Scored), c.weights[i]}
	}
	switch result := c.apply(sets); {
	case c.operator == "intercard" && c.limit > 0:
		return resp.AppendInt(nil, int64(min(len(result), c.limit)))
	case c.operator == "intercard":
		return resp.AppendInt(nil, int64(len(result)))
	case c.sorted:
		return appendByScore(nil, protocol, result, c.withScores)
	default:
		reply := resp.AppendSetHeader(nil, protocol, len(result))
		for member := range result {
			reply = resp.AppendBulkString(reply, member)
		}
		return reply
	}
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
func (c Combination) apply(inputs []scoredSet) map[string]float64 {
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
		if dst = resp.AppendBulkString(dst, e.member); withScores {
			dst = resp.AppendDouble(dst, protocol, e.score)
		}
	}
	return dst
}
