package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestNoProcessOutlivesATestBinaryThatIsKilled(t *testing.T) {
	const asVictim = "KEYWAY_TEST_VICTIM"
	if os.Getenv(asVictim) != "" {
		child, parent := Start(t, exec.Command("sleep", "600")), Start(t, exec.Command("sh", "-c", "sleep 600 & echo $!"))
		child.Signal(syscall.SIGSTOP)
		Eventually(t, "the grandchild is named", func() bool { return parent.Output() != "" })
		fmt.Println(child.Process.Pid, parent.Output())
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), asVictim+"=1")
	victim := Start(t, cmd)
	code, pids := victim.ExitCode(t), strings.Fields(victim.Output())
	if code != -1 || len(pids) != 2 {
		t.Fatalf("it exited with %d", code)
	}
	ps := Program(t, "ps")
	for _, pid := range pids {
		Eventually(t, "process "+pid+" has ended", func() bool {
			state, _ := exec.Command(ps, "-o", "state=", "-p", pid).Output() // It fails if there is no such process.
			return len(state) == 0 || state[0] == 'Z'
		})
	}
}
