package nutcracker

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// daemonVariable marks the copy of the program that Daemonize has started.
const daemonVariable = "NUTCRACKER_DAEMON"

// reportFD is that copy's pipe to its parent, and reportReady what it says there
// when all is well.
const (
	reportFD    = 3
	reportReady = "ready"
)

// IsDaemon reports whether this process was started by [Daemonize].
func IsDaemon() bool { return os.Getenv(daemonVariable) != "" }

// Daemonize runs this command line again in a session of its own, because Go
// cannot fork. It returns once that process serves, or with the error that stopped it.
func Daemonize() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	report, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	cmd := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), daemonVariable+"=1"),
		ExtraFiles: []*os.File{childEnd}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	childEnd.Close()
	if err != nil {
		return err
	}
	switch said, err := io.ReadAll(report); {
	case err != nil || string(said) == reportReady:
		return err
	case len(said) == 0:
		return errors.New("the daemon ended before it served")
	default:
		return errors.New(strings.TrimSpace(string(said)))
	}
}

// ReportToParent tells [Daemonize] that the daemon serves, or why not. Call it once.
func ReportToParent(failure error) {
	pipe := os.NewFile(reportFD, "report")
	defer pipe.Close()
	said := reportReady
	if failure != nil {
		said = failure.Error()
	}
	_, _ = pipe.WriteString(said) // A parent that has gone needs no report.
}

// WritePidFile writes this process's id to path.
func WritePidFile(path string) error {
	return os.WriteFile(path, []byte(strconv.Itoa(os.Getpid())), 0o644)
}
