package rig

import (
	"context"
	"fmt"
	"time"
)

// Await polls a condition for up to a minute.
func Await(ctx context.Context, what string, condition func() bool) error {
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}
