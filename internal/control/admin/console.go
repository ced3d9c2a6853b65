package admin

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"keyway/hotkey"
	"keyway/internal/base/version"
	"keyway/internal/control"
	"keyway/internal/control/access"
	"keyway/internal/control/console"
	"keyway/internal/control/state"
)

const (
	consolePath    = "/api/v1/console"
	poolsPath      = "/api/v1/pools"
	jobsPath       = "/api/v1/jobs"
	historyPath    = "/api/v1/history"
	partitionsPath = "/api/v1/partitions"
	slowLogPath    = "/api/v1/slowlog"
	clientsPath    = "/api/v1/clients"

	maxSlowCommandsListed = 128
	maxClientsListed      = 100
)

// consoleRoutes adds the console's files to open, and what it asks for to authorized.
// None of these routes talks to a shard or to another proxy.
func (s *Service) consoleRoutes(open, authorized *http.ServeMux) {
	console.Routes(open)
	handleGet(authorized, consolePath, func(*http.Request) (consoleLogin, error) { return consoleLogin{s.Guard.ConsoleToken()}, nil })
	authorized.HandleFunc("GET "+poolsPath, s.servePoolList)
	authorized.Handle("GET "+historyPath, s.startHistory())
	servePool(s, authorized, jobsPath, listJobs)
	servePool(s, authorized, partitionsPath, s.partitions)
	servePool(s, authorized, slowLogPath, s.slowLog)
	servePool(s, authorized, clientsPath, s.clients)
}

type consoleLogin struct {
	Token string `json:"token,omitempty"`
}

// ConsoleLink opens the console, on the first pool if pool is empty. Any token is in its
// fragment, which a browser sends to no server.
func (c Client) ConsoleLink(ctx context.Context, pool string) (string, error) {
	login, err := get[consoleLogin](ctx, c, consolePath, nil)
	link := url.URL{Path: "/"}
	if pool != "" {
		link.RawQuery = url.Values{"pool": {pool}}.Encode()
	}
	if login.Token != "" {
		link.Fragment = "token=" + login.Token
	}
	return access.Client(c).URL(link), err
}

type poolList struct {
	Version string        `json:"version"`
	Proxy   string        `json:"proxy"`
	Pools   []poolSummary `json:"pools"`
}

type poolSummary struct {
	Name string `json:"name"`
	// Neither a Redis Cluster nor a pool of a twemproxy file can have a job.
	Cluster   bool `json:"cluster"`
	Twemproxy bool `json:"twemproxy"`
	// A new shard needs no address if the pool is embedded, and takes none if Sentinels name its servers.
	Embedded  bool `json:"embedded"`
	Sentinels bool `json:"sentinels"`
}

func (s *Service) servePoolList(w http.ResponseWriter, _ *http.Request) {
	list := poolList{Version: version.String(), Proxy: s.Control.ID()}
	for _, pool := range s.Control.Pools() {
		config := pool.Config()
		list.Pools = append(list.Pools, poolSummary{
			Name: config.Name, Cluster: config.IsCluster(), Twemproxy: config.Twemproxy, Embedded: config.Embedded, Sentinels: config.Failover.BySentinels(),
		})
	}
	respond(w, http.StatusOK, list)
}

type jobList struct {
	Running *RunningJob `json:"running,omitempty"`
	// Outcomes are the latest, oldest first.
	Outcomes []state.Outcome `json:"outcomes"`
}

func listJobs(pool *control.Pool) jobList {
	view := pool.View()
	return jobList{Running: runningJob(view), Outcomes: append([]state.Outcome{}, view.Outcomes...)}
}

type slowCommand struct {
	ID      int64         `json:"id"`
	Time    time.Time     `json:"time"`
	Seconds float64       `json:"seconds"`
	Words   []hotkey.Name `json:"words"`
	Address string        `json:"client_address"`
	Name    string        `json:"client_name"`
}

type slowCommandList struct {
	Commands []slowCommand `json:"commands"`
}

func (s *Service) slowLog(pool *control.Pool) slowCommandList {
	list := slowCommandList{Commands: []slowCommand{}}
	for _, slow := range s.Proxy.SlowLog(pool.Name(), maxSlowCommandsListed) {
		entry := slowCommand{ID: slow.ID, Time: slow.Time, Seconds: slow.Duration.Seconds(), Address: slow.ClientAddress, Name: slow.ClientName}
		for _, word := range slow.Words {
			entry.Words = append(entry.Words, hotkey.Name(word))
		}
		list.Commands = append(list.Commands, entry)
	}
	return list
}

type listedClient struct {
	ID            int64  `json:"id"`
	Address       string `json:"address"`
	Name          string `json:"name"`
	Library       string `json:"library"`
	LastCommand   string `json:"last_command"`
	AgeSeconds    int64  `json:"age_seconds"`
	IdleSeconds   int64  `json:"idle_seconds"`
	Blocked       bool   `json:"blocked"`
	Subscribed    bool   `json:"subscribed"`
	BufferedBytes int    `json:"buffered_bytes"`
}

type clientList struct {
	Total   int            `json:"total"`
	Clients []listedClient `json:"clients"`
}

func (s *Service) clients(pool *control.Pool) clientList {
	clients, total := s.Proxy.Clients(pool.Name(), maxClientsListed)
	list := clientList{Total: total, Clients: []listedClient{}}
	for _, c := range clients {
		list.Clients = append(list.Clients, listedClient{
			ID: c.ID, Address: c.Address, Name: c.Name, Library: c.Library, LastCommand: c.LastCommand,
			AgeSeconds: int64(c.Age.Seconds()), IdleSeconds: int64(c.Idle.Seconds()),
			Blocked: c.Blocked, Subscribed: c.Subscribed, BufferedBytes: c.BufferedBytes,
		})
	}
	return list
}
