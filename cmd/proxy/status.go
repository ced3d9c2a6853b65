package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
	"keyway/internal/control/claimant"
	"keyway/internal/redis/resp"
)

// eventsShown are the latest that status prints; its JSON has more.
const eventsShown = 5

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show a running proxy's pools and shards",
		Example: "  keyway status\n  keyway status --admin 127.0.0.1:7380 --json",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := t.client.Status(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		if err := show(cmd, t, status, printStatus); err != nil {
			return err
		}
		for _, pool := range status.Pools {
			if !slices.ContainsFunc(pool.Shards, func(shard admin.ShardStatus) bool { return shard.Alive() }) {
				return fmt.Errorf("no shard of pool %q can be served", pool.Name)
			}
		}
		return nil
	}
	return cmd
}

func printStatus(w io.Writer, status admin.Status) {
	fmt.Fprintf(w, "keyway %s, up %v", status.Version, time.Duration(status.UptimeSeconds)*time.Second)
	if status.IODriver != "" { // An earlier release does not say.
		fmt.Fprintf(w, ", I/O driver %s", plain(status.IODriver))
	}
	fmt.Fprintln(w)
	for _, pool := range status.Pools {
		fmt.Fprintf(w, "\npool %s on %s: %s, epoch %d, %d clients, %d requests, %d errors\n",
			plain(pool.Name), plain(pool.Listen), pool.Strategy, pool.Epoch, pool.Clients, pool.Requests, pool.Errors)
		fmt.Fprintln(w, "SHARD\tADDRESS\tPARTITIONS\tKEYS\tMEMORY\tREQUESTS\tERRORS\tSTATE")
		for _, shard := range pool.Shards {
			address, keys, memory, state := plain(shard.Address), "-", "-", "down: "+plain(shard.Problem)
			if shard.Embedded {
				address = "embedded"
			}
			if shard.Busy {
				state = "busy: " + plain(shard.Problem)
			}
			if shard.Up {
				keys, memory, state = strconv.FormatInt(shard.Keys, 10), resp.HumanBytes(shard.MemoryBytes), "up"
			}
			fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\t%d\t%d\t%s\n",
				plain(shard.Name), address, shard.Partitions, keys, memory, shard.Requests, shard.Errors, state)
		}
		if pool.NoRelief != "" {
			fmt.Fprintf(w, "\nno hot key is relieved: %s\n", plain(pool.NoRelief))
		}
		printRunTimeLimits(w, pool)
		printConfigSet(w, pool)
		printBalance(w, pool)
		printReplicas(w, pool)
		printEvents(w, pool)
		printFleet(w, pool)
		printTransactions(w, pool)
	}
}

func printRunTimeLimits(w io.Writer, pool admin.PoolStatus) {
	if len(pool.Limits)+len(pool.UnstoredLimits) > 0 {
		fmt.Fprintln(w)
	}
	for _, limit := range pool.Limits {
		fmt.Fprintf(w, "limit %s is in force %s\n", plain(limit.Name), describeEnd(limit.Until))
	}
	printUnstoredLimits(w, pool.UnstoredLimits)
}

func printConfigSet(w io.Writer, pool admin.PoolStatus) {
	if len(pool.ConfigSet) > 0 {
		fmt.Fprintln(w)
	}
	for _, name := range slices.Sorted(maps.Keys(pool.ConfigSet)) {
		fmt.Fprintf(w, "CONFIG SET has set %s to %q\n", plain(name), pool.ConfigSet[name])
	}
}

func printReplicas(w io.Writer, pool admin.PoolStatus) {
	heading := "\nSHARD\tREPLICA\tLAG\tSTATE\n"
	for _, shard := range pool.Shards {
		for _, replica := range shard.Replicas {
			lag, state := resp.HumanBytes(replica.LagBytes), "following"
			if replica.Problem != "" {
				lag, state = "-", plain(replica.Problem)
			} else if replica.InSync {
				state = "following, in sync"
			} else if replica.OutOfSync {
				state = "following, not in sync"
			}
			fmt.Fprintf(w, "%s%s\t%s\t%s\t%s\n", heading, plain(shard.Name), plain(replica.Address), lag, state)
			heading = ""
		}
	}
	gap := "\n"
	for _, shard := range pool.Shards {
		if shard.Alone {
			fmt.Fprintf(w, "%sshard %s runs alone: its writes are answered without a replica\n", gap, plain(shard.Name))
			gap = ""
		}
		if shard.NoFailover != "" {
			fmt.Fprintf(w, "%sshard %s cannot fail over: %s\n", gap, plain(shard.Name), plain(shard.NoFailover))
			gap = ""
		}
	}
}

func printEvents(w io.Writer, pool admin.PoolStatus) {
	for i, event := range pool.Events[max(0, len(pool.Events)-eventsShown):] {
		if i == 0 {
			fmt.Fprintln(w, "\nTIME\tSHARD\tEVENT\tFROM\tTO\tREASON")
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", event.Time.Format(time.RFC3339), plain(event.Shard), plain(string(event.Kind)),
			plain(cmp.Or(event.From, "-")), plain(cmp.Or(event.To, "-")), plain(event.Reason))
	}
}

func printFleet(w io.Writer, pool admin.PoolStatus) {
	if len(pool.Proxies) > 0 {
		fmt.Fprintln(w, "\nPROXY\tADMIN\tEPOCH\tCLIENTS\tREQUESTS\tERRORS\tSTATE")
	}
	for _, proxy := range pool.Proxies {
		state := plain(cmp.Or(proxy.Problem, "up"))
		if proxy.Controller {
			state += ", controller"
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\t%s\n",
			plain(proxy.ID), plain(cmp.Or(proxy.Admin, "-")), proxy.Epoch, proxy.Clients, proxy.Requests, proxy.Errors, state)
	}
	printDifferences(w, pool.Proxies)
	if pool.Outage != "" {
		fmt.Fprintf(w, "\nchanges wait: %s\n", plain(pool.Outage))
	}
	if job := pool.Job; job != nil {
		fmt.Fprintf(w, "\n%s: %s\n", plain(job.Description), describeProgress(stageOf(job), job.Progress))
	} else if pool.Rollback != "" {
		fmt.Fprintln(w)
		printRollback(w, pool.Rollback)
	} else if len(pool.Strays) > 0 {
		fmt.Fprintf(w, "\nto be swept once they answer: %s\n", plain(strings.Join(pool.Strays, ", ")))
	}
}

func printDifferences(w io.Writer, proxies []admin.ProxyStatus) {
	var lines strings.Builder
	for _, proxy := range proxies {
		for _, d := range proxy.Differences {
			if d.Here == d.There { // Its values are hidden.
				fmt.Fprintf(&lines, "proxy %s differs from this one in %s\n", plain(proxy.ID), plain(d.Setting))
			} else {
				fmt.Fprintf(&lines, "proxy %s has %s: %s, and this one %s\n", plain(proxy.ID), plain(d.Setting), plain(d.There), plain(d.Here))
			}
		}
		if proxy.Uncompared != "" && proxy.Problem == "" {
			fmt.Fprintf(&lines, "the settings of proxy %s may differ: %s\n", plain(proxy.ID), plain(proxy.Uncompared))
		}
	}
	if lines.Len() > 0 {
		fmt.Fprint(w, "\n", lines.String())
	}
}

func printTransactions(w io.Writer, pool admin.PoolStatus) {
	gap := "\n"
	say := func(prefix string, status claimant.Status) {
		if len(pool.Shards) == 1 {
			status.Obstacle = ""
		}
		for _, line := range describeTransactions(status) {
			fmt.Fprintf(w, "%s%s\n", gap, plain(prefix+line))
			gap = ""
		}
	}
	say("", pool.Transactions)
	for _, proxy := range pool.Proxies {
		say("at proxy "+proxy.ID+", ", proxy.Transactions)
	}
}

func describeTransactions(s claimant.Status) (lines []string) {
	if s.Joining != "" {
		lines = append(lines, "commands wait for "+s.Joining)
	}
	if s.Obstacle != "" {
		lines = append(lines, "no transactions across shards: "+s.Obstacle)
	}
	for _, peer := range s.Disconnected {
		lines = append(lines, fmt.Sprintf("proxy %s is not heard: %s", peer.Proxy, cmp.Or(peer.Problem, "it is silent")))
	}
	for _, dead := range s.Dead {
		lines = append(lines, "the recovery of proxy "+dead+" is not complete")
	}
	for _, each := range s.Unfinished {
		lines = append(lines, fmt.Sprintf("a transaction of proxy %s waits for shard %s", each.Proxy, strings.Join(each.Waiting, ", ")))
	}
	for _, shard := range s.Unsettled {
		lines = append(lines, "shard "+shard+" is not served until its records of transactions have been read")
	}
	for _, problem := range s.Problems {
		lines = append(lines, "a recovery has failed: "+problem)
	}
	return lines
}
