package main

import "github.com/spf13/cobra"

func newLimitCommands() []*cobra.Command { return nil }
