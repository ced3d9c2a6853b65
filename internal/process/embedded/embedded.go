// Package embedded runs a pool's own shards as child processes, so that each has
// its own heap, collector and memory limit, and a crash takes only one of them.
//
// A child's standard input is its lifeline. It carries the settings, which would
// show a password on a command line, and then nothing. The child ends when it
// closes, which the kernel sees to even if the parent is killed.
//
// A child has no port. Its socket and its files are open to the proxy's user alone,
// so nobody else can reach the data around the proxy's password.
package embedded

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

// Subcommand is what the program is called with to be a shard.
const Subcommand = "embedded-shard"

const (
	// stopTimeout ends in SIGKILL, which costs no data: a shard that keeps any has logged each write.
	stopTimeout  = 10 * time.Second
	askTimeout   = time.Second
	pollInterval = 2 * time.Millisecond
	// The delay before a restart doubles while a shard keeps dying young.
	firstRestartDelay = 10 * time.Millisecond
	lastRestartDelay  = 5 * time.Second

	privateFolder = 0o700

	// mostConnections leaves the bounds on a shard's connections to the kernel. Only the proxy
	// connects, and it has the same limit on descriptors and its clients to hold besides. A
	// lower bound would let clients' links shut out those that move data and check health.
	mostConnections = "2147483647"
)

// Shards are the running children. It is safe for concurrent use.
type Shards struct {
	dataDir string
	driver  eventloop.Driver
	logger  *slog.Logger

	mutex    sync.Mutex
	children map[string]map[string]*child // By pool and name.
}

type child struct {
	socket, dir, password string
	stop                  context.CancelFunc
	ended                 chan struct{}
	ready, died           atomic.Bool
}

// New starts no shard yet.
func New(dataDir string, driver eventloop.Driver, logger *slog.Logger) *Shards {
	return &Shards{dataDir: dataDir, driver: driver, logger: logger, children: map[string]map[string]*child{}}
}

// Keep makes the named shards those that run for a pool, and returns their addresses.
// It does not wait for new ones to listen. A shard that is let go loses its folder
// only if it holds no key. Calls for one pool must overlap neither each other nor Stop.
func (s *Shards) Keep(pool conf.Pool, names []string) (map[string]conf.Address, error) {
	addresses, unwanted, err := s.assign(pool, names)
	for _, c := range unwanted { // This may take seconds, and every pool's hold waits for the lock.
		c.retire()
	}
	return addresses, err
}

// Release lets all of a pool's shards go, as [Shards.Keep] does.
func (s *Shards) Release(pool string) {
	_, _ = s.Keep(conf.Pool{Name: pool}, nil) // It starts none, so it cannot fail.
}

// Revive starts the wanted ones of a pool's shards that have a folder, waits until they
// have loaded it, and returns their addresses. It stops none.
func (s *Shards) Revive(ctx context.Context, pool conf.Pool, wanted func(name string) bool) (map[string]conf.Address, error) {
	stored, err := s.Stored()
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	addresses, err := s.startAll(pool, slices.DeleteFunc(stored[pool.Name], func(name string) bool { return !wanted(name) }))
	s.mutex.Unlock()
	if err != nil {
		return nil, err
	}
	return addresses, s.AwaitReady(ctx)
}

// assign starts those of the named shards that do not run, and forgets the pool's others.
func (s *Shards) assign(pool conf.Pool, names []string) (addresses map[string]conf.Address, unwanted []*child, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if addresses, err = s.startAll(pool, names); err != nil {
		return nil, nil, err
	}
	running := s.children[pool.Name]
	for name, c := range running {
		if _, kept := addresses[name]; !kept {
			unwanted = append(unwanted, c)
			delete(running, name)
		}
	}
	return addresses, unwanted, nil
}

// startAll needs the mutex.
func (s *Shards) startAll(pool conf.Pool, names []string) (map[string]conf.Address, error) {
	if s.children[pool.Name] == nil {
		s.children[pool.Name] = map[string]*child{}
	}
	running, addresses := s.children[pool.Name], map[string]conf.Address{}
	for _, name := range names {
		if running[name] == nil {
			started, err := s.start(pool, name)
			if err != nil {
				return nil, fmt.Errorf("starting the embedded shard %q: %w", name, err)
			}
			running[name] = started
		}
		addresses[name] = conf.Address{Network: conf.Unix, Addr: running[name].socket}
	}
	return addresses, nil
}

func (s *Shards) start(pool conf.Pool, name string) (*child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{
		dir:      s.folder(pool.Name, name),
		password: pool.ShardPassword, ended: make(chan struct{}),
	}
	if err := os.MkdirAll(c.dir, privateFolder); err != nil {
		return nil, err
	}
	// The data folder's path may be too long for a socket's.
	socketDir, err := os.MkdirTemp("", "keyway-")
	if err != nil {
		return nil, err
	}
	c.socket = filepath.Join(socketDir, "shard.sock")
	settings := append([]string{"port", "0", "unixsocket", c.socket, "unixsocketperm", "600", "dir", c.dir, "loglevel", "warning"}, poolSettings(pool)...)
	settings = append(settings, "maxclients", mostConnections, "tcp-backlog", mostConnections, "io-driver", s.driver.String())
	lifetime, stop := context.WithCancel(context.Background())
	c.stop = stop
	go func() {
		defer close(c.ended)
		defer os.Remove(socketDir)
		defer os.Remove(c.socket)
		c.supervise(lifetime, program, settings, s.logger.With("pool", pool.Name, "shard", name))
	}()
	return c, nil
}

func (c *child) retire() {
	empty := c.isEmpty()
	c.stop()
	if <-c.ended; empty {
		os.RemoveAll(c.dir)
	}
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *child) isEmpty() bool {
	info, err := c.ask(context.Background(), "INFO", "persistence", "keyspace")
	fields := resp.InfoFields(info)
	return err == nil && fields["loading"] == "0" && len(resp.InfoDatabases(fields)) == 0
}

func (c *child) ask(ctx context.Context, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client, err := login.Credentials{Password: c.password}.Dial(ctx, conf.Address{Network: conf.Unix, Addr: c.socket})
	if err != nil {
		return "", err
	}
	defer client.Close()
	reply, err := client.Do(command...)
	return reply.String(), err
}

func (s *Shards) all() (children []*child) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, pool := range s.children {
		children = slices.AppendSeq(children, maps.Values(pool))
	}
	return children
}

// AwaitReady returns once every shard has loaded its data, however long that takes.
// It fails if one dies first, as it does over a damaged file, and skips one that is let go.
func (s *Shards) AwaitReady(ctx context.Context) error {
	for _, c := range s.all() {
		for !c.ready.Load() && !c.hasEnded() {
			_, err := c.ask(ctx, "DBSIZE")
			switch {
			case err == nil:
				c.ready.Store(true)
			case ctx.Err() != nil:
				return ctx.Err()
			case c.died.Load():
				return fmt.Errorf("the embedded shard in %s cannot start; the log says why", c.dir)
			default:
				time.Sleep(pollInterval)
			}
		}
	}
	return nil
}

func poolSettings(pool conf.Pool) []string {
	settings := []string{"save", ""} // A shard that keeps its data has a log.
	if !pool.ShardsInMemory {
		settings = append(settings, "appendonly", "yes", "appendfsync", "everysec")
	}
	if pool.ShardMaxMemory != "" {
		settings = append(settings, "maxmemory", pool.ShardMaxMemory)
	}
	if pool.ShardMaxMemoryPolicy != "" {
		settings = append(settings, "maxmemory-policy", pool.ShardMaxMemoryPolicy)
	}
	if pool.ShardPassword != "" {
		settings = append(settings, "requirepass", pool.ShardPassword)
	}
	return settings
}

func (c *child) supervise(ctx context.Context, program string, settings []string, logger *slog.Logger) {
	for delay := firstRestartDelay; ; delay = min(2*delay, lastRestartDelay) {
		started := time.Now()
		err := claimFolder(filepath.Dir(c.socket))
		if err == nil {
			err = runOnce(ctx, program, settings)
		}
		if ctx.Err() != nil {
			return
		}
		c.died.Store(true)
		if time.Since(started) > lastRestartDelay {
			delay = firstRestartDelay
		}
		logger.Error("an embedded shard has ended; restarting it", "error", err)
		if !parallel.Sleep(ctx, delay) {
			return
		}
	}
}

// claimFolder makes sure that a socket's folder is private. Between two runs of a shard,
// a cleaner of temporary files may have removed it, and another user taken its name.
func claimFolder(path string) error {
	if err := os.Mkdir(path, privateFolder); !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm() != privateFolder || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s is no longer a private folder; remove it", path)
	}
	return nil
}

func runOnce(ctx context.Context, program string, settings []string) error {
	cmd := exec.CommandContext(ctx, program, Subcommand)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must reach only the proxy.
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = lifeline.Close, stopTimeout
	if err := cmd.Start(); err != nil {
		return err
	}
	err = gob.NewEncoder(lifeline).Encode(settings)
	return cmp.Or(cmd.Wait(), err)
}

// Stop ends the shards and waits for them.
func (s *Shards) Stop() {
	children := s.all()
	for _, c := range children {
		c.stop()
	}
	for _, c := range children {
		<-c.ended
	}
}
