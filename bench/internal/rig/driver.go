package rig

import (
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
)

var ioDriver = flag.String("io-driver", "", "the `driver` of Keyway's proxies and stores: io_uring or poller (default: their own choice)")

// chooseDriver passes -io-driver on. Only a proxy reads the variable, and the store takes a flag.
func chooseDriver(cmd *exec.Cmd) {
	if *ioDriver == "" {
		return
	}
	cmd.Env = append(cmd.Environ(), "KEYWAY_IO_DRIVER="+*ioDriver)
	if slices.ContainsFunc(cmd.Args, func(word string) bool { return filepath.Base(word) == "backend" }) {
		cmd.Args = append(cmd.Args, "--io-driver", *ioDriver)
	}
}
