package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/survey"
	"keyway/router"
)

const (
	movePath    = "/api/v1/move"
	replacePath = "/api/v1/replace"
	// planTimeout allows for sampling the memory of many shards.
	planTimeout = 10 * time.Minute
)

func (s *Service) moveRoutes(mux *http.ServeMux) {
	handle(mux, movePath, s.move)
	handle(mux, replacePath, s.replace)
	handle(mux, rehomePath, s.rehome)
}

// MoveRequest asks for exactly one of its changes.
type MoveRequest struct {
	Pool   string `json:"pool"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Forwarded marks a dry run that another proxy has passed on.
	Forwarded bool `json:"forwarded,omitempty"`
	state.MoveOptions

	Add       *AddShard    `json:"add,omitempty"`
	Remove    *RemoveShard `json:"remove,omitempty"`
	Rebalance *Rebalance   `json:"rebalance,omitempty"`
	Split     *SplitRange  `json:"split,omitempty"`
	Merge     *MergeRange  `json:"merge,omitempty"`
	Reshard   *Reshard     `json:"reshard,omitempty"`
}

// MoveReply has the plan, and a job unless it was a dry run or there is nothing to do.
type MoveReply struct {
	Started
	Plan control.Preview `json:"plan"`
}

// Move starts a move.
func (c Client) Move(ctx context.Context, request MoveRequest) (MoveReply, error) {
	c.timeout = planTimeout
	return post[MoveReply](ctx, c, movePath, request)
}

// change is a kind of move. It fills in a proposal that has its From.
type change interface {
	propose(ctx context.Context, s *Service, pool *control.Pool, proposal *control.Proposal) error
}

func (r MoveRequest) change() (change, error) {
	var asked []change
	for candidate, set := range map[change]bool{
		r.Add: r.Add != nil, r.Remove: r.Remove != nil, r.Rebalance: r.Rebalance != nil,
		r.Split: r.Split != nil, r.Merge: r.Merge != nil, r.Reshard: r.Reshard != nil,
	} {
		if set {
			asked = append(asked, candidate)
		}
	}
	if len(asked) != 1 {
		return nil, errors.New("give exactly one of add, remove, rebalance, split, merge and reshard")
	}
	return asked[0], nil
}

func (s *Service) move(ctx context.Context, request MoveRequest) (reply MoveReply, err error) {
	asked, err := request.change()
	if err != nil {
		return reply, err
	}
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return reply, err
	}
	if reply, ok := s.previewOnElected(ctx, pool, request); ok {
		return reply, nil
	}
	proposal := control.Proposal{MoveOptions: request.MoveOptions}
	if proposal.From, err = pool.Idle(ctx); err != nil {
		return reply, err
	}
	if err := asked.propose(ctx, s, pool, &proposal); err != nil {
		return reply, err
	}
	if reply.Pool = pool.Name(); request.DryRun {
		reply.Plan, err = pool.Preview(ctx, proposal)
	} else {
		reply.Job, reply.Plan.Plan, err = pool.Move(ctx, proposal)
	}
	return reply, err
}

// previewOnElected has a dry run made where the move would be, with that proxy's disk and
// its way to the shards. If that fails, this proxy's view is better than none.
func (s *Service) previewOnElected(ctx context.Context, pool *control.Pool, request MoveRequest) (reply MoveReply, ok bool) {
	members := pool.Members()
	if !request.DryRun || request.Forwarded || len(members) == 0 || members[0].ID == s.Control.ID() || members[0].Admin == "" {
		return reply, false
	}
	request.Pool, request.Forwarded = pool.Name(), true
	reply, err := Client{Address: members[0].Admin, Token: s.Token()}.Move(ctx, request)
	return reply, err == nil
}

// AddShard gives a new shard its share. Without an address it is embedded.
type AddShard struct {
	Name     string   `json:"name"`
	Address  string   `json:"address,omitempty"`
	Weight   int      `json:"weight,omitempty"`
	Replicas []string `json:"replicas,omitempty"`
}

func (c *AddShard) propose(_ context.Context, _ *Service, _ *control.Pool, p *control.Proposal) error {
	shard, err := conf.ParseShard(c.Name, c.Address)
	if err != nil {
		return err
	}
	for _, address := range c.Replicas {
		replica, err := conf.ParseShard(c.Name, address)
		if err != nil {
			return fmt.Errorf("--replica: %w", err)
		}
		shard.Replicas = append(shard.Replicas, replica.Primary)
	}
	p.Kind, p.Description, p.Added = "add", strings.TrimSpace("shard add "+c.Name+" "+c.Address), []conf.Shard{shard}
	p.To, err = p.From.AddShard(router.Shard{Name: c.Name, Weight: c.Weight})
	return err
}

// RemoveShard gives a shard's keys to the others.
type RemoveShard struct {
	Name string `json:"name"`
}

func (c *RemoveShard) propose(_ context.Context, _ *Service, _ *control.Pool, p *control.Proposal) (err error) {
	p.Kind, p.Description = "remove", "shard remove "+c.Name
	p.To, err = p.From.RemoveShard(c.Name)
	return err
}

// Measure is what a rebalance evens out.
type Measure string

// The measures.
const (
	ByPartitions Measure = "partitions"
	ByMemory     Measure = "memory"
	ByLoad       Measure = "load"
)

// Rebalance moves the fewest partitions that even the shards out.
type Rebalance struct {
	By Measure `json:"by,omitempty"`
}

func (c *Rebalance) propose(ctx context.Context, s *Service, pool *control.Pool, p *control.Proposal) (err error) {
	by := cmp.Or(c.By, ByPartitions)
	switch by {
	case ByPartitions:
	case ByMemory:
		p.Loads, err = survey.Memory(ctx, pool.Config(), p.From, survey.Options{})
	case ByLoad:
		p.Loads, err = s.fleetLoad(ctx, pool, p.From)
	default:
		err = fmt.Errorf("--by %q is not one of %s, %s, %s", by, ByPartitions, ByMemory, ByLoad)
	}
	if err != nil {
		return err
	}
	p.Kind, p.Description = "rebalance", "rebalance --by "+string(by)
	p.To, err = p.From.Rebalance(p.Loads)
	return err
}

// SplitRange gives a shard the keys from At up to the next bound.
type SplitRange struct {
	At    string `json:"at"`
	Shard string `json:"shard"`
}

func (c *SplitRange) propose(_ context.Context, _ *Service, _ *control.Pool, p *control.Proposal) (err error) {
	p.Kind, p.Description = "split", "range split "+c.At+" "+c.Shard
	p.To, err = p.From.Split(c.At, c.Shard)
	return err
}

// MergeRange joins the range that starts at At to the one before.
type MergeRange struct {
	At string `json:"at"`
}

func (c *MergeRange) propose(_ context.Context, _ *Service, _ *control.Pool, p *control.Proposal) (err error) {
	p.Kind, p.Description = "merge", "range merge "+c.At
	p.To, err = p.From.Merge(c.At)
	return err
}

// Reshard changes the routing settings that it names, as a config spells them.
type Reshard struct {
	Strategy   string  `json:"strategy,omitempty"`
	Hash       string  `json:"hash,omitempty"`
	HashTag    string  `json:"hash_tag,omitempty"`
	Partitions int     `json:"partitions,omitempty"`
	NumericID  *bool   `json:"numeric_id,omitempty"`
	Ranges     []Range `json:"ranges,omitempty"`
}

// Range gives a shard the keys from From up to the next range's.
type Range struct {
	From  string `json:"from"`
	Shard string `json:"shard"`
}

func (c *Reshard) propose(_ context.Context, _ *Service, _ *control.Pool, p *control.Proposal) (err error) {
	strategy := p.From.Strategy()
	if c.Strategy == "consistent" {
		strategy = router.Ketama
	} else if c.Strategy != "" {
		if err := strategy.UnmarshalText([]byte(c.Strategy)); err != nil {
			return fmt.Errorf("--strategy: %w", err)
		}
	}
	spec := p.From.SpecFor(strategy)
	if c.Hash != "" {
		if err := spec.Hash.UnmarshalText([]byte(c.Hash)); err != nil {
			return fmt.Errorf("--hash: %w", err)
		}
	}
	spec.HashTag, spec.Partitions = cmp.Or(c.HashTag, spec.HashTag), cmp.Or(c.Partitions, spec.Partitions)
	if c.NumericID != nil {
		spec.NumericID = *c.NumericID
	}
	if len(c.Ranges) > 0 {
		spec.Ranges = nil
	}
	for _, interval := range c.Ranges {
		spec.Ranges = append(spec.Ranges, router.Interval(interval))
	}
	p.Kind, p.Description = "reshard", "reshard --strategy "+strategy.String()
	if c.Partitions != 0 {
		p.Description += fmt.Sprint(" --partitions ", c.Partitions)
	}
	p.To, err = p.From.Reshard(spec)
	return err
}

// ReplaceRequest puts a new server in the place of a shard's lost one.
type ReplaceRequest struct {
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address"`
	// KeepData accepts a server that holds keys.
	KeepData bool `json:"keep_data,omitempty"`
}

// Replace starts a replacement.
func (c Client) Replace(ctx context.Context, request ReplaceRequest) (Started, error) {
	return post[Started](ctx, c, replacePath, request)
}

func (s *Service) replace(ctx context.Context, request ReplaceRequest) (Started, error) {
	return s.onPool(request.Pool, func(pool *control.Pool) (uint64, error) {
		successor, err := conf.ParseShard(request.Shard, request.Address)
		if err != nil {
			return 0, err
		}
		return pool.Replace(ctx, successor, request.KeepData)
	})
}
