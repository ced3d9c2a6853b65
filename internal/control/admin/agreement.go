package admin

import (
	"context"
	"errors"
	"sync"

	"keyway/internal/control"
	"keyway/internal/control/agreement"
	"keyway/internal/control/state"
)

var compareRoute = Route[compareRequest, agreement.Answer]{path: "/api/v1/compare", timeout: peerTimeout}

type compareRequest struct {
	Pool     string             `json:"pool"`
	Settings agreement.Question `json:"settings"`
}

// Comparison is how another proxy's settings differ from those of the one that reports it.
type Comparison struct {
	Differences []agreement.Difference `json:"differences,omitempty"`
	// Uncompared says why there may be more.
	Uncompared string `json:"uncompared,omitempty"`
}

func (s *Service) answerComparison(_ context.Context, request compareRequest) (agreement.Answer, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return nil, err
	}
	return request.Settings.Answer(pool.Config()), nil
}

// compareFleet returns the comparison with every other member, by its ID.
func (s *Service) compareFleet(ctx context.Context, pool *control.Pool) map[string]Comparison {
	var mutex sync.Mutex
	var asking sync.WaitGroup
	all := map[string]Comparison{}
	for _, member := range pool.Members() {
		if member.ID == s.Control.ID() {
			continue
		}
		asking.Go(func() {
			hidden, err := s.compareHidden(ctx, pool, member)
			mutex.Lock()
			defer mutex.Unlock()
			all[member.ID] = Comparison{append(agreement.CompareShown(pool.Config(), member.Settings), hidden...), problemOf(err)}
		})
	}
	asking.Wait()
	return all
}

func (s *Service) compareHidden(ctx context.Context, pool *control.Pool, member state.Member) ([]agreement.Difference, error) {
	switch {
	case member.Settings == nil:
		return nil, errors.New("its release does not tell them")
	case member.Admin == "":
		return nil, errAdminOff
	}
	question, read := agreement.Ask(pool.Config())
	answer, err := compareRoute.Call(ctx, s.peer(member, 0), compareRequest{pool.Name(), question})
	if err != nil {
		return nil, explainSilence(member, err)
	}
	return read(answer), nil
}
