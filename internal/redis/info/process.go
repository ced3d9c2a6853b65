package info

import (
	"fmt"
	"hash/fnv"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"keyway/internal/base/version"
	"keyway/internal/redis/command"
)

// lruClockPeriod is the number of seconds after which Redis's clock of idle times starts over.
const lruClockPeriod = 1 << 24

// Process is the Server section.
type Process struct {
	RunID  string
	Port   int64
	Now    time.Time
	Uptime time.Duration
	// Period is how often the server does its background work.
	Period     time.Duration
	ConfigFile string
	// HasIOThreads says that more than one thread serves clients.
	HasIOThreads bool
	Listeners    []Listener
}

// Listener is an address at which a server takes clients.
type Listener struct {
	Address net.Addr
	IsTLS   bool
}

// Process writes the Server section.
func (r *Report) Process(p Process) {
	commit, isModified := version.Commit()
	build := fnv.New64()
	fmt.Fprint(build, version.String(), commit, runtime.Version())
	executable, _ := os.Executable() // It is empty where the system does not tell.

	r.Text("redis_version", command.RedisVersion)
	r.Text("redis_git_sha1", fmt.Sprintf("%08.8s", commit))
	r.Flag("redis_git_dirty", isModified)
	r.Text("redis_build_id", fmt.Sprintf("%x", build.Sum64()))
	r.Text("redis_mode", "standalone")
	r.Text("os", runtime.GOOS+" "+runtime.GOARCH)
	r.Count("arch_bits", strconv.IntSize)
	r.Text("multiplexing_api", Choose(runtime.GOOS == "linux", "epoll", "kqueue"))
	r.Count("process_id", os.Getpid())
	r.Text("process_supervised", "no")
	r.Text("run_id", p.RunID)
	r.Number("tcp_port", p.Port)
	r.Number("server_time_usec", p.Now.UnixMicro())
	r.Number("uptime_in_seconds", int64(p.Uptime/time.Second))
	r.Number("uptime_in_days", int64(p.Uptime/(24*time.Hour)))
	r.Number("hz", int64(time.Second/p.Period))
	r.Number("configured_hz", int64(time.Second/p.Period))
	r.Number("lru_clock", p.Now.Unix()%lruClockPeriod)
	r.Text("executable", executable)
	r.Text("config_file", p.ConfigFile)
	r.Flag("io_threads_active", p.HasIOThreads)
	r.listeners(p.Listeners)
}

// listeners gives each kind one line, and the number that it has in Redis.
func (r *Report) listeners(all []Listener) {
	for number, kind := range []string{"tcp", "unix", "tls"} {
		var binds, port string
		for _, l := range all {
			if tcp, isTCP := l.Address.(*net.TCPAddr); isTCP && kind == Choose(l.IsTLS, "tls", "tcp") {
				binds, port = binds+",bind="+tcp.IP.String(), ",port="+strconv.Itoa(tcp.Port)
			} else if !isTCP && kind == "unix" {
				binds += ",bind=" + l.Address.String()
			}
		}
		if binds != "" {
			r.Text("listener"+strconv.Itoa(number), "name="+kind+binds+port)
		}
	}
}

// CPU writes the time that this process has run in the kernel and outside it, as prefix_sys and prefix_user.
func (r *Report) CPU(prefix string) {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		r.CPUTime(prefix+"_sys", time.Duration(usage.Stime.Nano()))
		r.CPUTime(prefix+"_user", time.Duration(usage.Utime.Nano()))
	}
}
