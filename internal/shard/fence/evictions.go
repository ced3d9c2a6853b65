package fence

import (
	"cmp"
	"crypto/sha1"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"keyway/internal/redis/resp"
)

// A claimant is one run of a proxy in one pool's claims. One that is taken for dead is fenced by
// its name, in the same order as with a number: [Evict] it, then kill its connections. A number
// would also shut out every proxy that cannot ask etcd what it means.
const (
	evictionPrefix = libraryPrefix + "evicted_"
	// maxEvictions are kept on a server, the latest ones.
	maxEvictions = 64
)

// LedgerKey is the hash that has the logs of scripts, and a full server's records of transactions. It is in a pool's first database.
const LedgerKey = ReservedPrefix + "transactions"

// ClaimantName names a proxy's nth claimant. Its connections are named by [ClientName] of that, a slash and more.
func ClaimantName(proxy string, n uint64) string { return proxy + "/" + strconv.FormatUint(n, 10) }

// ProxyOfClaimant returns the proxy's id in a claimant's name.
func ProxyOfClaimant(claimant string) string {
	proxy, _, _ := strings.Cut(claimant, "/")
	return proxy
}

// ClaimantOf returns the claimant whose link has a name. For an older release's link, that is the proxy's id.
func ClaimantOf(clientName string) (claimant string, isLink bool) {
	rest, ours := strings.CutPrefix(clientName, clientPrefix)
	parts := strings.SplitN(rest, "/", 3)
	return strings.Join(parts[:len(parts)-1], "/"), ours && len(parts) > 1
}

func evictionSuffix(claimant string) string {
	return fmt.Sprintf("_%016x", xxhash.Sum64String(claimant))
}

func evictionSerial(library string) uint64 {
	digits, _, _ := strings.Cut(strings.TrimPrefix(library, evictionPrefix), "_")
	serial, _ := strconv.ParseUint(digits, 10, 64)
	return serial
}

// evictions are their libraries, oldest first.
func (m Marks) evictions() []string {
	found := slices.DeleteFunc(slices.Clone(m.libraries), func(name string) bool { return !strings.HasPrefix(name, evictionPrefix) })
	slices.SortFunc(found, func(a, b string) int { return cmp.Compare(evictionSerial(a), evictionSerial(b)) })
	return found
}

// evictionScript stands for the library on a full server that denies CONFIG, where only the script cache takes anything.
func evictionScript(claimant string) string { return "-- " + evictionPrefix + evictionSuffix(claimant) }

// InspectFor is [Inspect] for a caller that asks [Marks.Evicts] about a claimant.
func InspectFor(server *resp.Client, claimant string) (Marks, error) {
	libraries, answers, err := list(server, []string{"SCRIPT", "EXISTS", fmt.Sprintf("%x", sha1.Sum([]byte(evictionScript(claimant))))})
	marks := marksOf(libraries)
	if err == nil && answers[0].At(0).Int == 1 {
		marks.scripted = claimant
	}
	return marks, err
}

// Evicts reports whether the server shuts a claimant out.
func (m Marks) Evicts(claimant string) bool {
	suffix := evictionSuffix(claimant)
	return m.scripted == claimant || slices.ContainsFunc(m.libraries, func(name string) bool {
		return strings.HasPrefix(name, evictionPrefix) && strings.HasSuffix(name, suffix)
	})
}

// MayHaveForgotten reports whether the server has had more evictions than it keeps.
func (m Marks) MayHaveForgotten() bool {
	found := m.evictions()
	return len(found) > 0 && evictionSerial(found[0]) > 1
}

// Evict has the server turn a claimant's new connections away.
func Evict(server *resp.Client, claimant string) error {
	marks, err := Inspect(server)
	if err != nil || marks.Evicts(claimant) {
		return err
	}
	earlier, serial := marks.evictions(), uint64(1)
	if len(earlier) > 0 {
		serial += evictionSerial(earlier[len(earlier)-1])
	}
	err = load(server, fenceSource(libraryName(evictionPrefix, serial)+evictionSuffix(claimant), serial))
	if errors.Is(err, ErrFull) {
		if _, failure := server.Do("SCRIPT", "LOAD", evictionScript(claimant)); !resp.IsRefusal(failure) {
			return failure
		}
	}
	if err != nil {
		return fmt.Errorf("recording the fence with FUNCTION LOAD: %w", err)
	}
	for _, old := range earlier[:max(len(earlier)+1-maxEvictions, 0)] {
		if err := remove(server, old); err != nil {
			return err
		}
	}
	return nil
}

// CheckEvict returns the denial with which a server would answer an eviction, the kill after it, or a transaction's record. It changes nothing.
func CheckEvict(server *resp.Client) error {
	const absent = libraryPrefix + "check"
	replies, err := server.Pipeline(
		[]string{"FUNCTION", "LOAD", "#!lua name=" + absent + "\n"}, []string{"FUNCTION", "DELETE", absent}, []string{"CLIENT", "KILL", "ADDR", absent + ":0"})
	for _, reply := range replies {
		if resp.IsDenial(reply.Err()) {
			return reply.Err()
		}
	}
	return err
}

// HasRecords reports whether a server holds a record of a transaction of the pool with a first database.
// The connection must be in database 0, and stays there.
func HasRecords(server *resp.Client, database int) (bool, error) {
	number := strconv.Itoa(database)
	questions := [][]string{{"FUNCTION", "LIST", "LIBRARYNAME", TransactionPrefix + number + "_*"}, {"EXISTS", LedgerKey}}
	if database != 0 {
		questions = [][]string{questions[0], {"SELECT", number}, questions[1], {"SELECT", "0"}}
	}
	replies, err := server.Pipeline(questions...)
	if err != nil {
		return false, err
	}
	// Where the hash may not be read, it cannot have been written.
	return slices.ContainsFunc(replies, func(reply resp.Value) bool { return len(reply.Elements) > 0 || reply.Int > 0 }), classify(replies[0].Err())
}
