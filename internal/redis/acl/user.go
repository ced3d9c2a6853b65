package acl

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The errors quote no rule, since a mistyped one may be a password.
var (
	errUnknownRule      = errors.New("it is not an ACL rule; a password needs > in front")
	errBadHash          = errors.New("a password's hash must be 64 lower-case hexadecimal digits")
	errNoSuchPassword   = errors.New("it removes a password that the user does not have")
	errOpenSelector     = errors.New("its parenthesis is never closed")
	errUnknownCommand   = errors.New("it names no known command or category")
	errBadKeyAccess     = errors.New("% must be followed by R, W or RW, and then by ~ and a pattern")
	errBlankInPattern   = errors.New("a pattern cannot hold white space or a zero byte")
	errAfterAllKeys     = errors.New("the user has all keys already; put resetkeys first")
	errAfterAllChannels = errors.New("the user has all channels already; put resetchannels first")
)

// blanks may not stand in a name or a pattern.
const blanks = " \t\n\v\f\r\x00"

type digest = [sha256.Size]byte

// User is a name with its passwords and rights.
type User struct {
	name        string
	enabled     bool
	anyPassword bool
	digests     []digest
	// selectors starts with the rights given outside parentheses.
	selectors    []selector
	unrestricted bool
}

// NewUser builds a user from the arguments that ACL SETUSER would take. A
// selector may be one rule or spread over several.
func NewUser(name string, rules ...string) (*User, error) {
	if name == "" || strings.ContainsAny(name, blanks) {
		return nil, fmt.Errorf("user %q: a name cannot be empty, or hold white space or a zero byte", name)
	}
	u := &User{name: name, selectors: make([]selector, 1)}
	for next := 0; next < len(rules); {
		taken, err := u.applyFirst(rules[next:])
		if err != nil {
			return nil, fmt.Errorf("user %q, rule %d: %w", name, next+1, err)
		}
		next += taken
	}
	for i := range u.selectors {
		u.selectors[i].compile()
	}
	u.unrestricted = slices.ContainsFunc(u.selectors, selector.allowsAll)
	return u, nil
}

// applyFirst applies the first rule, or the selector that it opens.
func (u *User) applyFirst(rules []string) (taken int, err error) {
	if !strings.HasPrefix(rules[0], "(") {
		return 1, u.apply(rules[0])
	}
	taken = 1 + slices.IndexFunc(rules, func(rule string) bool { return strings.HasSuffix(rule, ")") })
	if taken == 0 {
		return 0, errOpenSelector
	}
	text := strings.Join(rules[:taken], " ")
	var added selector
	for rule := range strings.FieldsFuncSeq(text[1:len(text)-1], func(char rune) bool { return char == ' ' }) {
		if err := added.apply(rule); err != nil {
			return 0, fmt.Errorf("within the selector, %w", err)
		}
	}
	u.selectors = append(u.selectors, added)
	return taken, nil
}

func (u *User) apply(rule string) error {
	switch keyword := strings.ToLower(rule); keyword {
	case "", "sanitize-payload", "skip-sanitize-payload":
	case "on", "off":
		u.enabled = keyword == "on"
	case "nopass", "resetpass":
		u.anyPassword, u.digests = keyword == "nopass", nil
	case "clearselectors":
		u.selectors = u.selectors[:1]
	case "reset":
		*u = User{name: u.name, selectors: make([]selector, 1)}
	default:
		return u.applySigned(rule)
	}
	return nil
}

// applySigned applies a rule whose first byte says what it is.
func (u *User) applySigned(rule string) error {
	sign, text := rule[0], rule[1:]
	switch sign {
	case '>', '<':
		return u.changePassword(sha256.Sum256([]byte(text)), sign == '>')
	case '#', '!':
		hash, err := hex.DecodeString(text)
		if err != nil || len(hash) != sha256.Size || text != strings.ToLower(text) {
			return errBadHash
		}
		return u.changePassword(digest(hash), sign == '#')
	}
	return u.selectors[0].apply(rule)
}

func (u *User) changePassword(hash digest, add bool) error {
	if !add && !slices.Contains(u.digests, hash) {
		return errNoSuchPassword
	}
	u.digests = slices.DeleteFunc(u.digests, func(held digest) bool { return held == hash })
	if add {
		u.anyPassword, u.digests = false, append(u.digests, hash)
	}
	return nil
}

// accepts takes the same time whichever digest matches, and wherever they differ.
func (u *User) accepts(given digest) bool {
	matches := 0
	for _, held := range u.digests {
		matches |= subtle.ConstantTimeCompare(given[:], held[:])
	}
	return u.enabled && (u.anyPassword || matches == 1)
}

// Name returns the user's name.
func (u *User) Name() string { return u.name }

// Enabled reports whether the user is switched on.
func (u *User) Enabled() bool { return u.enabled }

// NeedsPassword reports whether the user lacks the rule nopass.
func (u *User) NeedsPassword() bool { return !u.anyPassword }

// CanLogIn reports whether any password would be accepted.
func (u *User) CanLogIn() bool { return u.enabled && (u.anyPassword || len(u.digests) > 0) }

// Unrestricted reports whether [User.Check] allows everything.
func (u *User) Unrestricted() bool { return u.unrestricted }
