package main

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"keyway/internal/admin"
)

const defaultAdmin = "127.0.0.1:7380"

// target is the flags that every operator's subcommand takes.
type target struct {
	client admin.Client
	pool   string
	json   bool
}

func newTarget(cmd *cobra.Command) *target {
	t := &target{client: admin.Client{Token: os.Getenv("KEYWAY_ADMIN_TOKEN")}}
	cmd.Flags().StringVar(&t.client.Address, "admin", cmp.Or(os.Getenv("KEYWAY_ADMIN"), defaultAdmin), "the proxy's admin `address`")
	cmd.Flags().StringVar(&t.pool, "pool", "", "the pool's `name`; optional with one pool")
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
	return t
}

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

// plain quotes text that would otherwise act on the terminal, or not show at all.
func plain(text string) string {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
