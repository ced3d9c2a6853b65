package conf

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/redis/acl"
)

const maxUsers = 4096

// User is someone whom clients can log in as.
type User struct {
	Name string
	// Rules are what Redis's ACL SETUSER takes. They apply to a user that is on.
	Rules []string
	// Password was read from PasswordFile, if that is set. PasswordSHA256 is another, in hexadecimal.
	Password, PasswordFile, PasswordSHA256 string
}

// AllRules returns the arguments with which ACL SETUSER would make the user.
func (u User) AllRules() []string {
	rules := append([]string{"on"}, u.Rules...)
	if u.Password != "" {
		rules = append(rules, ">"+u.Password)
	}
	if u.PasswordSHA256 != "" {
		rules = append(rules, "#"+u.PasswordSHA256)
	}
	return rules
}

func users(target *[]User) decoder {
	return func(s setting) error {
		if err := list(target, (*User).decoder)(s); err != nil || len(*target) > 0 {
			return err
		}
		return s.errorf("lists nobody; add a user, or to do without users, remove the setting")
	}
}

func (u *User) decoder() decoder {
	return func(s setting) error {
		err := fields{
			"name":            name(&u.Name),
			"rules":           scalar(&u.Rules, func(text string) ([]string, error) { return strings.Fields(text), nil }),
			"password":        secret(&u.Password),
			"password_file":   passwordFile(&u.Password, &u.PasswordFile),
			"password_sha256": scalar(&u.PasswordSHA256, parseDigest),
		}.decode(s)
		if err != nil {
			return err
		}
		return u.check(s)
	}
}

func (u *User) check(place setting) error {
	_, err := acl.NewUser(u.Name, u.Rules...) // by themselves, for an error to count them as they are written
	var built *acl.User
	if err == nil {
		built, err = acl.NewUser(u.Name, u.AllRules()...)
	}
	switch {
	case err != nil:
		return place.errorf("%w", err)
	case slices.ContainsFunc(u.AllRules(), addsEmptyPassword):
		return place.errorf("user %q has an empty password, or the hash of one; give a password, or the rule nopass", u.Name)
	case built.Enabled() && !built.CanLogIn():
		return place.errorf("user %q has no password; give password, password_file or password_sha256, or the rule nopass or off", u.Name)
	}
	return place.checkOnePassword("password")
}

func addsEmptyPassword(rule string) bool {
	return rule == ">" || rule == fmt.Sprintf("#%x", sha256.Sum256(nil))
}

func parseDigest(text string) (string, error) {
	digest, err := hex.DecodeString(text)
	if err != nil || len(digest) != sha256.Size {
		return "", fmt.Errorf("the value is not %d hexadecimal digits", hex.EncodedLen(sha256.Size))
	}
	return hex.EncodeToString(digest), nil
}

func (p *placedPool) checkUsers() error {
	users := p.Security.Users
	if len(users) > maxUsers {
		return p.place.at("users").errorf("at most %d can be listed", maxUsers)
	}
	for i, user := range users {
		switch place := p.place.at(fmt.Sprintf("users[%d].name", i)); {
		case slices.ContainsFunc(users[:i], func(earlier User) bool { return earlier.Name == user.Name }):
			return place.errorf("%q is used twice; each user needs its own name", user.Name)
		case user.Name == acl.DefaultName && p.Password != "":
			return place.errorf("the pool's password makes the default user already; keep one of the two")
		}
	}
	return nil
}
