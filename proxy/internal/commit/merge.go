package commit

import (
	"math/rand/v2"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/outcome"
)

var randomKey, listKeys, countKeys = command.Named("randomkey"), command.Named("keys"), command.Named("dbsize")

// merge makes the step's reply from its pieces, or returns the part that has no result for one.
func (s *step) merge(protocol resp.Protocol) (lacking *part) {
	for _, piece := range s.pieces {
		if piece.part.results == nil || piece.result().Raw == nil {
			return piece.part
		}
	}
	failed := slices.IndexFunc(s.pieces, func(p piece) bool { return p.result().IsError() })
	switch {
	case s.reply.Raw != nil:
	case s.reach == planned:
		results := make([]outcome.Reply, len(s.pieces))
		for i, piece := range s.pieces {
			results[i] = piece.result()
		}
		s.reply = s.plan(results)
	case s.reach == oneShard || failed >= 0:
		s.reply = s.pieces[max(failed, 0)].result()
	case s.cmd.Spec == listKeys:
		s.reply = s.ownedKeys()
	case s.cmd.Spec == randomKey:
		s.reply = s.randomKey(protocol)
	case s.cmd.Spec.Merge == command.MergeArray:
		s.reply = s.elements()
	case resp.Kind(s.pieces[0].result().Raw[0]) == resp.KindInt:
		s.reply = outcome.Int(sum(s.pieces) - sum(s.uncounted))
	default:
		s.reply = s.pieces[0].result()
	}
	return nil
}

func sum(pieces []piece) (total int) {
	for _, piece := range pieces {
		count, _ := resp.Header(piece.result().Raw)
		total += count
	}
	return total
}

func (s *step) elements() outcome.Reply {
	remaining := make([][]byte, len(s.pieces))
	for i, piece := range s.pieces {
		_, remaining[i] = resp.Header(piece.result().Raw)
	}
	reply := resp.AppendArrayHeader(nil, len(s.order))
	for _, from := range s.order {
		var element []byte
		element, remaining[from] = resp.Next(remaining[from])
		reply = append(reply, element...)
	}
	return outcome.Of(reply)
}

func (s *step) ownedKeys() outcome.Reply {
	var keys [][]byte
	for _, piece := range s.pieces {
		for _, key := range piece.result().Decode().Elements {
			if piece.part.shard.Owns(key.Text) {
				keys = append(keys, key.Text)
			}
		}
	}
	return outcome.Of(resp.AppendCommand(nil, keys...))
}

// randomKey has each shard's DBSIZE and RANDOMKEY, and picks one by its share of the keys.
func (s *step) randomKey(protocol resp.Protocol) outcome.Reply {
	chosen, total := outcome.Of(resp.AppendNull(nil, protocol)), 0
	for pair := range slices.Chunk(s.pieces, 2) {
		size, key := sum(pair[:1]), pair[1].result()
		if size == 0 || key.IsNull() || !pair[1].part.shard.Owns(resp.BulkText(key.Raw)) {
			continue
		}
		if total += size; rand.IntN(total) < size {
			chosen = key
		}
	}
	return chosen
}
