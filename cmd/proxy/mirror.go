package main

import "github.com/spf13/cobra"

func newMirrorCommands() []*cobra.Command { return nil }
