package acl

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// DefaultName names the user of a new connection, and of AUTH without a name.
const DefaultName = "default"

// Users are the users of one pool.
type Users struct {
	byName map[string]*User
}

// NewUsers gathers users. Unless one is called [DefaultName], that user is
// switched off, so that naming some users never leaves a way in beside them.
func NewUsers(users ...*User) (*Users, error) {
	byName := map[string]*User{}
	for _, u := range users {
		if byName[u.name] != nil {
			return nil, fmt.Errorf("user %q is defined twice", u.name)
		}
		byName[u.name] = u
	}
	if byName[DefaultName] == nil {
		byName[DefaultName], _ = NewUser(DefaultName) // Only a rule or the name can be at fault.
	}
	return &Users{byName}, nil
}

// Named returns a user, or nil. There is always one called [DefaultName].
func (us *Users) Named(name string) *User { return us.byName[name] }

// Initial returns the user that a new connection has without AUTH, or nil.
func (us *Users) Initial() *User {
	if u := us.byName[DefaultName]; u.enabled && u.anyPassword {
		return u
	}
	return nil
}

// Authenticate returns the user that a name and password log in as, or nil.
func (us *Users) Authenticate(name, password []byte) *User {
	given := sha256.Sum256(password) // Hashing first makes an unknown name take as long.
	if u := us.byName[string(name)]; u != nil && u.accepts(given) {
		return u
	}
	return nil
}

func (us *Users) names() []string { return slices.Sorted(maps.Keys(us.byName)) }
