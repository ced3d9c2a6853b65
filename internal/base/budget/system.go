package budget

import (
	"math"
	"os"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// DefaultLimit is a third of the memory that the process may use. The rest is for
// the copy that a value needs on its way through, and for garbage.
func DefaultLimit() int64 { return processBytes() / 3 }

// LimitHeap has Go collect garbage before it fills the memory that the process may use,
// unless GOMEMLIMIT says when to.
func LimitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(processBytes() / 4 * 3)
	}
}

// processBytes is the least of the machine's memory, the cgroup's limit, GOMEMLIMIT and the resource limits.
var processBytes = sync.OnceValue(func() int64 {
	least := uint64(math.MaxInt64)
	if os.Getenv("GOMEMLIMIT") != "" {
		least = uint64(debug.SetMemoryLimit(-1))
	}
	for _, source := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if bytes, err := source(); err == nil && bytes > 0 {
			least = min(least, bytes)
		}
	}
	// Resource limits count address space, of which Go reserves much that it never fills.
	var status procfs.ProcStatus
	if self, err := procfs.Self(); err == nil {
		status, _ = self.NewStatus() // Without it, nothing counts as reserved.
	}
	for resource, reserved := range map[int]uint64{unix.RLIMIT_AS: status.VmSize, unix.RLIMIT_DATA: status.VmData} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil && limit.Cur > reserved {
			least = min(least, limit.Cur-reserved)
		}
	}
	return int64(least)
})
