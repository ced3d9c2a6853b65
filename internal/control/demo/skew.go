package demo

import (
	"context"
	"math/rand/v2"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/control/balance"
	"keyway/internal/control/planning"
	"keyway/router"
)

const (
	// maxAdviceWait allows for the half minute that a skew must last.
	maxAdviceWait  = 45 * time.Second
	adviceInterval = time.Second
	// shopperSlots are some of shard-0's first. It keeps most of them when a shard is added.
	shopperSlots = 2048
)

// shoppers read users whose keys are neighbours, none of them often enough to be hot.
func shoppers() (crowd, error) {
	slots, err := router.New(router.Spec{Shards: []router.Shard{{Name: "any"}}})
	var keys []string
	for user := 0; err == nil && user < users; user++ {
		if slots.Locate([]byte(userKey(user))).Partition < shopperSlots {
			keys = append(keys, userKey(user))
		}
	}
	return crowd{"sale", 60, 10 * time.Millisecond, func() []string { return []string{"GET", keys[rand.IntN(len(keys))]} }}, err
}

// showSkew leaves the advice on the console for a beat, and then runs it.
func (s Show) showSkew(ctx context.Context, start func(crowd), beat time.Duration) error {
	sale, err := shoppers()
	if err != nil {
		return err
	}
	start(sale)
	s.say("A sale sends far more reads to some users than to the rest. Keyway watches whether that lasts.")
	advice, err := s.awaitPlan(ctx)
	if err != nil {
		return err
	}
	if advice.Plan == nil {
		s.say("No move was advised within %v: %s.", maxAdviceWait, advice.Reason)
		return nil
	}
	s.say("Keyway advises a move: %s.", advice.Reason)
	if err := pause(ctx, beat); err != nil {
		return err
	}
	outcome, err := s.move(ctx, planning.Change{Rebalance: &planning.Rebalance{Advised: true}}, advice.Plan.Bytes, beat/2)
	switch {
	case err != nil:
	case outcome.Problem != "":
		s.say("The demo did not run the plan: %s", outcome.Problem)
	default:
		s.say("The skew is evened out, by moving %d keys. With balance: auto, Keyway does this by itself.", outcome.Keys)
	}
	return err
}

func (s Show) awaitPlan(ctx context.Context) (advice balance.Advice, err error) {
	for deadline := time.Now().Add(maxAdviceWait); err == nil && advice.Plan == nil && time.Now().Before(deadline); {
		var status admin.Status
		if status, err = s.Admin.Status(ctx, ""); err == nil {
			advice, err = status.Pools[0].Balance.Advice, pause(ctx, adviceInterval)
		}
	}
	return advice, err
}
