package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

const (
	// restartTimeout is how long a job is followed while its proxy does not answer.
	restartTimeout = 15 * time.Second
	reconnectDelay = 200 * time.Millisecond
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Follow the running move or other job to its end, or show how the last one ended",
		Example: "  keyway shard add e 10.0.0.5:6379 --detach && keyway wait",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return followJob(cmd, t, admin.Started{Pool: t.pool}) }
	return cmd
}

func newAbortCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "abort",
		Short:   "Stop the running move or other job; a move is undone",
		Example: "  keyway abort",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		started, err := admin.AbortRoute.Call(cmd.Context(), t.client, admin.AbortRequest{Pool: t.pool})
		if err != nil {
			return err
		}
		outcome, err := awaitJob(cmd, t, started)
		if err != nil {
			return err
		}
		return show(cmd, t, outcome, printOutcome)
	}
	return cmd
}

// runJob starts a job and follows it.
func runJob[Request any](cmd *cobra.Command, t *target, route admin.Route[Request, admin.Started], request Request) error {
	started, err := route.Call(cmd.Context(), t.client, request)
	if err != nil {
		return err
	}
	return followJob(cmd, t, started)
}

// followJob shows a job's progress and then its outcome, and fails if the job does.
func followJob(cmd *cobra.Command, t *target, job admin.Started) error {
	outcome, err := awaitJob(cmd, t, job)
	if err == nil && (t.json || outcome.Problem == "") {
		err = show(cmd, t, outcome, printOutcome)
	}
	if err != nil || outcome.Problem == "" {
		return err
	}
	if !t.json {
		printSummary(cmd.ErrOrStderr(), outcome)
	}
	return fmt.Errorf("%s: %s", plain(outcome.Description), plain(outcome.Problem))
}

func awaitJob(cmd *cobra.Command, t *target, job admin.Started) (state.Outcome, error) {
	const goesOn = "the job goes on; follow it with `keyway wait`, or stop it with `keyway abort`"
	ctx, display := cmd.Context(), newProgressDisplay(cmd.ErrOrStderr(), t.json)
	defer display.close()
	for answered := time.Now(); ; {
		status, err := t.client.Job(ctx, job)
		switch {
		case errors.Is(ctx.Err(), context.Canceled):
			return state.Outcome{}, errors.New(goesOn)
		case errors.Is(err, admin.ErrUnreachable) && job.Job != 0:
			if time.Since(answered) > restartTimeout {
				return state.Outcome{}, fmt.Errorf("%w\nA move resumes with the proxy, or on another of the fleet; follow it there with `keyway wait`", err)
			}
			time.Sleep(reconnectDelay)
		case err != nil:
			return state.Outcome{}, err
		case status.Outcome != nil:
			return *status.Outcome, nil
		default:
			job.Job, answered = status.Running.ID, time.Now()
			display.update(status)
		}
	}
}

func printOutcome(w io.Writer, outcome state.Outcome) {
	fmt.Fprintf(w, "%s: ", plain(outcome.Description))
	switch outcome.Problem {
	case "":
		fmt.Fprintf(w, "done in %v", outcome.Ended.Sub(outcome.Started).Round(time.Millisecond))
		if outcome.Keys > 0 {
			fmt.Fprintf(w, ", %d keys, %s", outcome.Keys, resp.HumanBytes(outcome.Bytes))
		}
		if outcome.Held > 0 {
			fmt.Fprintf(w, ", clients held for %v", outcome.Held.Round(100*time.Microsecond))
		}
	case move.Aborted:
		fmt.Fprint(w, "aborted")
	default:
		fmt.Fprint(w, plain(outcome.Problem))
	}
	fmt.Fprintf(w, "; epoch %d\n", outcome.Epoch)
	printSummary(w, outcome)
}

func printSummary(w io.Writer, outcome state.Outcome) {
	if outcome.Summary != "" {
		fmt.Fprintln(w, plain(outcome.Summary))
	}
	if outcome.Rollback != "" {
		printRollback(w, outcome.Rollback)
	}
}

func printRollback(w io.Writer, dir string) {
	fmt.Fprintf(w, "The pool takes no writes until it has its earlier data back, which is safe on the machine of the proxy that ran the restore.\n"+
		"Unless `keyway wait` shows that it is being put back, run this there: keyway restore %q --replace\n"+
		"To go on with the part that the pool has now, run `keyway abort`.\n", dir)
}
