package admin

import (
	"context"

	"keyway/internal/survey"
)

const checkPath = "/api/v1/check"

type checkRequest struct {
	Pool string `json:"pool"`
	survey.Options
}

func (s *Service) check(ctx context.Context, request checkRequest) (survey.Report, error) {
	pool, record, err := s.present(ctx, request.Pool)
	if err != nil {
		return survey.Report{}, err
	}
	// A report of what was seen is better than a client that gives up.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout*9/10)
	defer cancel()
	return survey.Check(ctx, pool, record, request.Options), nil
}

// Check has the proxy examine a pool's shards.
func (c Client) Check(ctx context.Context, pool string, options survey.Options) (survey.Report, error) {
	return post[survey.Report](ctx, c, checkPath, checkRequest{pool, options})
}
