package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/internal/base/parallel"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// sampleKeys, of each database, estimate a share to within about three points.
	sampleKeys = 1000
	// maxProbes bounds the servers that are examined at once.
	maxProbes = 32
)

// Estimate is about how much a plan moves.
type Estimate struct {
	// Bytes is memory on the sources, not traffic.
	Keys, Bytes int64
	// BytesPerKey is the mean size of the sources' keys, moving or not, by source.
	BytesPerKey []float64
	// Shares are the fractions of the sources' keys that move, by source.
	Shares []float64
}

// share is what a target is expected to receive.
type share struct {
	keys, bytes float64
	// ofSource is keys as a fraction of their source's.
	ofSource float64
	// commands must exist on the target. Each stands for the data that it is the key to.
	commands map[string]string
}

// Check says why a plan cannot succeed, without changing any server. It samples
// the data, so a rare type may still fail the transfer itself.
func Check(ctx context.Context, plan Plan) (Estimate, error) {
	bySource := make([]map[int]*share, len(plan.Sources))
	estimate := Estimate{BytesPerKey: make([]float64, len(plan.Sources)), Shares: make([]float64, len(plan.Sources))}
	err := probeEach(ctx, "source", plan.Sources, func(index int, c resp.Session) (err error) {
		bySource[index], estimate.BytesPerKey[index], err = plan.checkSource(index, c)
		return err
	})
	if err != nil {
		return Estimate{}, err
	}
	servers, byTarget := make([]Server, len(plan.Targets)), make([]share, len(plan.Targets))
	for index, target := range plan.Targets {
		servers[index], byTarget[index].commands = target.Server, map[string]string{}
	}
	for source, shares := range bySource {
		for target, part := range shares {
			estimate.Shares[source] += part.ofSource
			byTarget[target].bytes += part.bytes
			maps.Copy(byTarget[target].commands, part.commands)
			estimate.Keys += int64(part.keys)
			estimate.Bytes += int64(part.bytes)
		}
	}
	return estimate, probeEach(ctx, "target", servers, func(index int, c resp.Session) error {
		return plan.checkTarget(index, c, byTarget[index])
	})
}

func probeEach(ctx context.Context, role string, servers []Server, probe func(int, resp.Session) error) error {
	return parallel.Try(servers, maxProbes, func(index int, server Server) error {
		c, err := server.Connect(ctx)
		if err == nil {
			defer c.Close()
			err = probe(index, c)
		}
		if err != nil {
			return fmt.Errorf("%s %v: %w", role, server, causeOr(ctx, err))
		}
		return nil
	})
}

// describe asks in the one form of INFO that a server before 7 knows too.
func describe(c resp.Session) (resp.Info, error) {
	fields, err := c.Info()
	if err == nil && rdb.VersionOf(fields) < rdb.VersionRedis70 {
		err = fmt.Errorf("it is version %s, and moving data needs Redis 7", fields["redis_version"])
	}
	return fields, err
}

func (p *Plan) checkSource(index int, c resp.Session) (shares map[int]*share, bytesPerKey float64, err error) {
	fields, err := describe(c)
	if err != nil {
		return nil, 0, err
	}
	shares = map[int]*share{}
	bytesPerKey = float64(max(0, fields.Number("used_memory")-fields.Number("used_memory_startup"))) /
		float64(max(1, fields.Keys(nil)))
	sourceKeys := float64(fields.Keys(p.Databases))
	for _, database := range fields.Databases(p.Databases) {
		keys, types, err := sample(c, database)
		if err != nil {
			return nil, 0, err
		}
		weight := float64(fields.Count(database, "keys")) / float64(len(keys))
		for i, key := range keys {
			target := p.route(index, database, key.Text)
			if key.Null || target == Stays {
				continue
			}
			if shares[target] == nil {
				shares[target] = &share{commands: map[string]string{}}
			}
			part := shares[target]
			part.keys, part.bytes, part.ofSource = part.keys+weight, part.bytes+weight*bytesPerKey, part.ofSource+weight/sourceKeys
			if name := commandOfType(types[i].String()); name != "" {
				part.commands[name] = fmt.Sprintf("%.80q, whose type is %s", key.Text, types[i].Text)
			}
			if types[i].String() == "hash" && fields.Count(database, "subexpiry")+fields.Count(database, "keys_with_volatile_items") > 0 {
				part.commands["HPEXPIREAT"] = "hashes whose fields expire"
			}
		}
	}
	return shares, bytesPerKey, checkReplication(c)
}

// commandOfType names a command that comes with a type that not every server has.
func commandOfType(name string) string {
	return map[string]string{
		"array": "ARSET", "MBbloom--": "BF.ADD", "MBbloomCF": "CF.ADD", "CMSk-TYPE": "CMS.INCRBY", "TopK-TYPE": "TOPK.ADD",
		"TDIS-TYPE": "TDIGEST.ADD", "ReJSON-RL": "JSON.SET", "TSDB-TYPE": "TS.ADD", "vectorset": "VADD",
	}[name]
}

func sample(c resp.Session, database int) (keys, types []resp.Value, err error) {
	if _, err := c.Do("SELECT", strconv.Itoa(database)); err != nil {
		return nil, nil, err
	}
	if keys, err = c.Pipeline(slices.Repeat([][]string{{"RANDOMKEY"}}, sampleKeys)...); err != nil {
		return nil, nil, err
	}
	if err := keys[0].Err(); err != nil {
		return nil, nil, fmt.Errorf("RANDOMKEY: %w", err)
	}
	var questions [][]string
	for _, key := range keys {
		questions = append(questions, []string{"TYPE", key.String()})
	}
	types, err = c.Pipeline(questions...)
	return keys, types, err
}

// checkReplication asks with an offset that is no number: a server that would
// replicate objects to that, and takes no snapshot.
func checkReplication(c resp.Session) error {
	for _, args := range [][]string{{"REPLCONF", "capa", "psync2"}, {"PSYNC", "?", "probe"}} {
		if _, err := c.Do(args...); err != nil && !resp.RefusalSays(err, "not an integer") {
			return fmt.Errorf("it denies replication: %w", err)
		}
	}
	return nil
}

func (p *Plan) checkTarget(index int, c resp.Session, incoming share) error {
	fields, err := describe(c)
	if err != nil {
		return err
	}
	if fields["role"] != "master" {
		return errors.New("it is a replica")
	}
	limit := fields.Number("maxmemory")
	if free := limit - fields.Number("used_memory"); limit > 0 && !p.AllowEviction && int64(incoming.bytes) > free {
		return fmt.Errorf("it lacks the memory: about %s would come, and %s of its maxmemory is free",
			resp.HumanBytes(int64(incoming.bytes)), resp.HumanBytes(max(0, free)))
	}
	for name, data := range incoming.commands {
		known, err := c.Do("COMMAND", "INFO", name)
		if err != nil {
			return err
		}
		if len(known.Elements) == 0 || known.Elements[0].Null {
			return fmt.Errorf("it cannot hold %s", data)
		}
	}
	if !p.Targets[index].Fresh {
		return nil
	}
	return scan(c, p.Databases, func(keys []resp.Value) error {
		for _, key := range keys {
			if !fence.IsReserved(key.Text) {
				return fmt.Errorf("it holds foreign data, such as the key %.80q", key.Text)
			}
		}
		return nil
	})
}
