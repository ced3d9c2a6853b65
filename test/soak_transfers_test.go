package test

import (
	"strconv"

	"keyway/internal/redis/resp"
)

// transfers moves amounts between accounts that all clients share, and adds them up. Each transfer
// also appends a receipt to a list of the client's own, which shows one that is lost or applied twice.
type transfers struct {
	*lists
	receipts list
}

func newTransfers(c *soakClient) workload {
	t := &transfers{lists: &lists{soakClient: c}}
	t.receipts = t.newList()
	return t
}

func queue(commands ...[]string) []step {
	steps := []step{exactly(ok, "MULTI")}
	for _, words := range commands {
		steps = append(steps, exactly("+QUEUED\r\n", words...))
	}
	return steps
}

func (t *transfers) round() error {
	var steps []step
	for range pick(t.Rand, 1, 1, 4) {
		steps = append(steps, pick(t.Rand, t.transfer, t.transfer, t.addUp, t.addUpInTransaction)()...)
	}
	if err := t.exchange(steps...); err != nil || len(t.receipts.entries) < listLength {
		return err
	}
	full := t.receipts
	t.receipts = t.newList()
	return t.retire(full)
}

func (t *transfers) transfer() []step {
	number := t.next()
	debit, credit := randomTransfer(t.Rand)
	note := t.receipts.note(number, func(reply resp.Value) bool { return len(reply.Elements) == 3 })
	return append(queue(debit, []string{"RPUSH", t.receipts.key, strconv.Itoa(number)}, credit), write(note, "EXEC"))
}

func (t *transfers) checkTotal(reply resp.Value) error {
	t.soak.tally.count(requestCounts, "totals", 1)
	return checkAccounts(reply.Elements)
}

func (t *transfers) addUp() []step { return []step{read(t.checkTotal, accountsQuery()...)} }

func (t *transfers) addUpInTransaction() []step {
	var reads [][]string
	for number := range accounts {
		reads = append(reads, []string{"GET", account(number)})
	}
	return append(queue(reads...), read(t.checkTotal, "EXEC"))
}

// audit leaves the accounts, which others may still be using.
func (t *transfers) audit() error {
	if err := t.insist(t.addUp); err != nil {
		return err
	}
	return t.retire(t.receipts)
}
