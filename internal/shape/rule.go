package shape

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"keyway/internal/redis/command"
)

// Rule is a rate limit. It matches the requests that meet all of its conditions,
// and so the whole pool if it has none. Its JSON form is stored, and must stay
// readable.
type Rule struct {
	Name string `json:"name"`

	User string `json:"user,omitempty"`
	// Client is an IP address or a CIDR range.
	Client string `json:"client,omitempty"`
	// Command is a category such as "@write", or a name such as "keys" or "config|get".
	Command string `json:"command,omitempty"`
	// Prefix or Key must fit one of the request's keys.
	Prefix string `json:"prefix,omitempty"`
	Key    string `json:"key,omitempty"`

	Per Scope `json:"per,omitempty"`
	// A rate of 0 is no limit.
	RequestsPerSecond int64 `json:"requests_per_second,omitempty"`
	BytesPerSecond    int64 `json:"bytes_per_second,omitempty"`
	// BurstMillis is how much unused time a bucket saves up; 0 means 100.
	BurstMillis int64  `json:"burst_ms,omitempty"`
	Action      Action `json:"action"`
	// Until, if set, is when the rule ends by itself.
	Until time.Time `json:"until,omitzero"`

	// WriteRefusal, if set, makes this a rule without a rate, which answers every command
	// that may write with that error. Such a rule is never stored.
	WriteRefusal string `json:"-"`
	// Keys, if set, stands in for Prefix and Key.
	Keys KeySet `json:"-"`
}

// KeySet is a comparable value that any event loop may ask about a key.
type KeySet interface{ Has(key []byte) bool }

// Ended reports whether the rule's time is up.
func (r Rule) Ended(now time.Time) bool { return !r.Until.IsZero() && !now.Before(r.Until) }

func (r Rule) equal(other Rule) bool {
	until := r.Until
	r.Until = other.Until // One instant has many representations.
	return r == other && until.Equal(other.Until)
}

// Scope says which requests share a bucket.
type Scope string

// The scopes.
const (
	PerRule   Scope = ""
	PerClient Scope = "client" // by IP address; clients on Unix sockets count as one
	PerUser   Scope = "user"
	PerKey    Scope = "key"
)

// Action says what becomes of a request beyond the limit.
type Action string

// The actions.
const (
	Delay  Action = "delay"
	Reject Action = "reject"
)

const (
	defaultBurst = 100 * time.Millisecond
	// MaxBurst is the most unused time that a bucket can save up.
	MaxBurst = time.Minute
)

// ruleName keeps names fit for error replies and for the labels of metrics.
var ruleName = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,64}$`)

// Validate says what is wrong with the rule, if anything.
func (r Rule) Validate() error {
	_, err := r.parse()
	return err
}

// conditions are a rule's in the form in which they are matched.
type conditions struct {
	clients  netip.Prefix
	commands command.Class
}

func (r Rule) parse() (c conditions, err error) {
	var isClass bool
	c.commands, isClass = command.ClassNamed(r.Command)
	c.clients = parseClients(r.Client)
	switch {
	case !ruleName.MatchString(r.Name):
		err = errors.New("its name must be 1 to 64 letters, digits or any of _.:-")
	case r.Client != "" && !c.clients.IsValid():
		err = fmt.Errorf("client %q is neither an IP address nor a CIDR range", r.Client)
	case r.Command != "" && !isClass:
		err = fmt.Errorf("command %q is neither a command nor a category such as @write", r.Command)
	case r.Prefix != "" && r.Key != "":
		err = errors.New("it can have a prefix or a key, not both")
	case !utf8.ValidString(r.User) || !utf8.ValidString(r.Prefix) || !utf8.ValidString(r.Key):
		err = errors.New("its user, prefix and key must be UTF-8 text") // JSON would change other bytes.
	case !slices.Contains([]Scope{PerRule, PerClient, PerUser, PerKey}, r.Per):
		err = fmt.Errorf("per is %q, not client, user or key", r.Per)
	case min(r.RequestsPerSecond, r.BytesPerSecond) < 0 || max(r.RequestsPerSecond, r.BytesPerSecond) == 0:
		err = errors.New("it needs a positive rate, bandwidth or both")
	case r.BurstMillis < 0 || r.BurstMillis > MaxBurst.Milliseconds():
		err = fmt.Errorf("its burst must be between 0 and %v", MaxBurst)
	case r.Action != Delay && r.Action != Reject:
		err = fmt.Errorf("its action is %q, not delay or reject", r.Action)
	default:
		return c, nil
	}
	return c, fmt.Errorf("limit %q: %w", r.Name, err)
}

// parseClients returns an invalid prefix for bad text. Clients' addresses are
// matched as IPv4 where they can be, so a range is too.
func parseClients(text string) netip.Prefix {
	clients, _ := netip.ParsePrefix(text)
	if address, err := netip.ParseAddr(text); err == nil {
		clients = netip.PrefixFrom(address, address.BitLen())
	}
	const mappedBits = 96
	if clients.Addr().Is4In6() {
		return netip.PrefixFrom(clients.Addr().Unmap(), clients.Bits()-mappedBits)
	}
	return clients
}
