package override_test

import (
	"strconv"
	"testing"

	"keyway/internal/redis/override"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const ok = "+OK\r\n"

func limitOf(c *testkit.Conn) string { return c.Do("CONFIG", "GET", "maxmemory").At(1).String() }

func pingUnlimited(server override.Server, limit string) error {
	_, _, err := override.WithoutMemoryLimit(server, limit, []string{"PING"})
	return err
}

// interrupted lets somebody else act before each of its writes.
type interrupted struct {
	*testkit.Conn
	writes int
	before func(write int)
}

func (s *interrupted) Pipeline(commands ...[]string) ([]resp.Value, error) {
	s.before(s.writes)
	s.writes++
	return s.Client.Pipeline(commands...)
}

func TestAnOperatorsLastValueStandsWheneverItIsSet(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	for name, use := range map[string]func(server override.Server, limit string) error{
		"lifting": pingUnlimited,
		"overriding": func(server override.Server, limit string) error {
			s := override.Setting{Name: "maxmemory", Original: limit, Temporary: "8"}
			if err := s.Apply(server); err != nil {
				return err
			}
			_, err := s.Undo(server)
			return err
		},
	} {
		for moments := range 1 << 5 { // Each bit is a write before which the operator acts.
			want := "7"
			c.Expect(ok, "CONFIG", "SET", "maxmemory", want)
			err := use(&interrupted{Conn: c, before: func(write int) {
				if moments>>write&1 == 1 {
					want = strconv.Itoa(100 * write)
					c.Expect(ok, "CONFIG", "SET", "maxmemory", want)
				}
			}}, "7")
			if got := limitOf(c); got != want || err != nil {
				t.Errorf("%s at %05b: maxmemory is %s and not %s, with error %v", name, moments, got, want, err)
			}
		}
	}
}

// piecemeal is a network that delivers a write in parts, so that another client's command comes between.
type piecemeal struct {
	*testkit.Conn
	between func(command []string)
}

func (s piecemeal) Pipeline(commands ...[]string) (replies []resp.Value, _ error) {
	for _, command := range commands {
		s.between(command)
		replies = append(replies, s.Do(command...))
	}
	return replies, nil
}

func TestOthersMayActWhileTheLimitIsLifted(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	expectAfter := func(want string, other func() error) {
		t.Helper()
		var otherErr error
		err := pingUnlimited(piecemeal{c, func(command []string) {
			if command[0] == "PING" {
				otherErr = other()
			}
		}}, limitOf(c))
		if got := limitOf(c); got != want || err != nil || otherErr != nil {
			t.Errorf("maxmemory is %s and not %s, with errors %v and %v", got, want, err, otherErr)
		}
	}
	expectAfter("7", func() error { return c.Do("CONFIG", "SET", "maxmemory", "7").Err() })
	expectAfter("7", func() error { return pingUnlimited(c.Client, "7") })
	expectAfter("7", func() error { return pingUnlimited(c.Client, limitOf(c)) })

	raised := override.Setting{Name: "maxmemory", Original: "7", Temporary: "8"}
	expectAfter("8", func() error { return raised.Apply(c.Client) })
	expectAfter("7", func() error {
		_, err := raised.Undo(c.Client)
		return err
	})
	expectAfter("0", func() error { return c.Do("CONFIG", "SET", "maxmemory", "0").Err() })
}
