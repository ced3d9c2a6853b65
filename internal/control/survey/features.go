package survey

import (
	"cmp"
	"fmt"
	"strings"

	"keyway/internal/redis/resp"
)

// oldestRedis is the first major version that Keyway can stand in front of.
const oldestRedis = 5

// Limit is a feature that a shard rules out.
type Limit struct {
	Feature string `json:"feature"`
	Reason  string `json:"reason"`
}

// feature is something that Keyway can do only with a server's help.
type feature struct {
	name         string
	majorVersion int
	// commands are samples for the server to judge. They are never run.
	commands []string
}

func features() []feature {
	return []feature{
		{"RESP3 clients", 6, []string{"HELLO 3"}},
		{"hot-key relief", 6, []string{"HELLO 3", "CLIENT TRACKING ON", "PTTL k", "DUMP k", "RESTORE k 0 v"}},
		{"moves and backups", 7, []string{
			"PSYNC ? -1", "REPLCONF ACK 0", "FUNCTION LOAD f", "CLIENT LIST", "CLIENT KILL ID 1", "SCAN 0", "DUMP k", "RESTORE k 0 v",
		}},
		{"rebalancing by memory", 7, []string{"SCAN 0", "MEMORY USAGE k"}},
	}
}

func (s *server) limits() (limits []Limit, err error) {
	for _, f := range features() {
		reason, err := s.obstacle(f)
		if err != nil {
			return nil, err
		}
		if reason != "" {
			limits = append(limits, Limit{Feature: f.name, Reason: reason})
		}
	}
	return limits, nil
}

// obstacle says why the server cannot support f, or nothing if it can. A server that will
// not say whether it allows a command is taken to allow it.
func (s *server) obstacle(f feature) (string, error) {
	if s.majorVersion() < f.majorVersion {
		return fmt.Sprintf("needs Redis %d or later", f.majorVersion), nil
	}
	user := cmp.Or(s.pool.Security.ShardUser, "default")
	for _, command := range f.commands {
		args := strings.Fields(command)
		replies, err := s.Pipeline([]string{"COMMAND", "INFO", args[0]}, append([]string{"ACL", "DRYRUN", user}, args...))
		switch known, allowed := replies[0], replies[1]; {
		case err != nil:
			return "", err
		case len(known.Elements) == 1 && known.Elements[0].Null:
			return args[0] + " is disabled or renamed", nil
		case allowed.Kind == resp.KindBulk: // Consent is a status, and a refusal is its reason.
			return allowed.String(), nil
		}
	}
	return "", nil
}
