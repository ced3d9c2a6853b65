package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"keyway/hotkey"
	"keyway/internal/control/admin"
)

const (
	defaultAdmin = "127.0.0.1:7380"
	// maxShownBytes cuts a key's name short in a table; --json has it whole.
	maxShownBytes = 60
)

// target is the flags that every operator's subcommand takes.
type target struct {
	client admin.Client
	pool   string
	json   bool
}

func newTarget(cmd *cobra.Command) *target {
	t := &target{client: admin.Client{Token: os.Getenv("KEYWAY_ADMIN_TOKEN")}}
	cmd.Flags().StringVar(&t.client.Address, "admin", cmp.Or(os.Getenv("KEYWAY_ADMIN"), defaultAdmin), "the proxy's admin `address`, after https:// if it has TLS")
	secure := newAdminTLSFlags(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error { return secure.applyTo(&t.client) }
	cmd.Flags().StringVar(&t.pool, "pool", "", "the pool's `name`; optional with one pool")
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
	return t
}

// show prints a result as JSON or, through asText, as text whose tabs line up in columns.
func show[Result any](cmd *cobra.Command, t *target, result Result, asText func(io.Writer, Result)) error {
	if t.json {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	asText(table, result)
	return table.Flush()
}

// callAndShow is show for a route's reply.
func callAndShow[Request, Reply any](cmd *cobra.Command, t *target, route admin.Route[Request, Reply], request Request, asText func(io.Writer, Reply)) error {
	reply, err := route.Call(cmd.Context(), t.client, request)
	if err != nil {
		return err
	}
	return show(cmd, t, reply, asText)
}

// plain quotes text that would otherwise act on the terminal, or not show at all.
func plain(text string) string {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// takes checks the number of arguments, and shows the usage line if it is wrong.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments; the usage is: %s", cmd.UseLine())
		}
		return nil
	}
}

// group is a command that only holds others. Left alone, cobra takes a misspelt one for success.
func group(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	for _, member := range members {
		first, _, _ := strings.Cut(member.Example, "\n")
		cmd.Example = strings.TrimPrefix(cmd.Example+"\n"+first, "\n")
	}
	cmd.AddCommand(members...)
	return cmd
}

func shortName(name hotkey.Name) string {
	if len(name) > maxShownBytes {
		return name[:maxShownBytes].String() + "..."
	}
	return plain(name.String())
}
