package acl_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

func args(line string) [][]byte {
	args, _ := resp.SplitWords(nil, []byte(line))
	return args
}

func toArgs(words []string) (args [][]byte) {
	for _, word := range words {
		args = append(args, []byte(word))
	}
	return args
}

func toWords(args [][]byte) (words []string) {
	for _, arg := range args {
		words = append(words, string(arg))
	}
	return words
}

func newUser(t testing.TB, name, rules string) *acl.User {
	t.Helper()
	u, err := acl.NewUser(name, strings.Fields(rules)...)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func gather(t *testing.T, users ...*acl.User) *acl.Users {
	t.Helper()
	gathered, err := acl.NewUsers(users...)
	if err != nil {
		t.Fatal(err)
	}
	return gathered
}

// resolve knows three commands of a module beside the table: one that reads, one
// that writes, and one whose keys only a shard can find.
func resolve(t testing.TB, args [][]byte) *command.Spec {
	flags := map[string]string{"m.read": "readonly", "m.write": "write", "m.movable": "movablekeys"}
	if flag := flags[string(args[0])]; flag != "" {
		info, _ := resp.Decode(fmt.Appendf(nil, "*6\r\n+%s\r\n:-2\r\n*1\r\n+%s\r\n:1\r\n:1\r\n:1\r\n", args[0], flag))
		return command.FromInfo(info)
	}
	spec, err := command.Resolve(args)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func ask(t *testing.T, users *acl.Users, protocol resp.Protocol, call ...string) string {
	return string(users.AppendReply(nil, protocol, users.Named(acl.DefaultName), resolve(t, toArgs(call)), toArgs(call)))
}

// refusal returns the error for a call, or nothing if it is allowed.
func refusal(t *testing.T, u *acl.User, args [][]byte) string {
	spec := resolve(t, args)
	if v := u.Check(spec, args); !v.Allowed() {
		return u.Refusal(v, spec, args)
	}
	return ""
}

func TestWhatTheProxyCannotSeeIntoNeedsEveryRightOrItsName(t *testing.T) {
	const byName, noKey, noCommand = "must end with +", "access a key", "' command"
	for _, c := range []struct{ rules, call, want string }{
		{"+@all %R~a*", "m.read a", ""},
		{"+@all %R~a*", "m.read b", noKey},
		{"+@all %R~a*", "m.write a", noKey},
		{"+@all -@write ~*", "m.write a", noCommand},
		{"+@all -m.write ~*", "m.write a", noCommand},
		{"+@read ~*", "m.read a", ""},
		{"+@read ~*", "m.write a", noCommand},
		{"+@all ~*", "m.movable a", ""},
		{"+@all ~a*", "m.movable a", byName + "m.movable"},
		{"+M.Movable ~a*", "m.movable a b", ""},

		{"+@all ~a*", "XREAD NEWOPTION 1 STREAMS b 0", noKey},
		{"+@all %R~*", "XREAD NEWOPTION 1 STREAMS b 0", ""},
		{"+@all ~a*", "XREADGROUP GROUP streams a STREAMS b >", noKey},
		{"+@all %R~*", "PFMERGE a", noKey},
		{"+@all ~a*", "GEORADIUS a 0 0 1 m STORE a STORE b", noKey},
	} {
		if got := refusal(t, newUser(t, "u", c.rules), args(c.call)); !strings.HasSuffix(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s, %s: got %q, want %q", c.rules, c.call, got, c.want)
		}
	}
}

func TestCheckingAllocatesNothing(t *testing.T) {
	u := newUser(t, "u", "+@all -@dangerous +sort +select|0 ~a* &a* (+eval +m.read %R~b*)")
	for _, line := range []string{
		"GET a", "GET c", "SET a 1 GET", "MSET a 1 c 2", "SORT a BY x GET y STORE a", "EVAL s 1 b", "KEYS *",
		"XREAD STREAMS a 0", "PSUBSCRIBE a* b", "PUBLISH a m", "m.read b",
	} {
		call := args(line)
		spec := resolve(t, call)
		if allocations := testing.AllocsPerRun(10, func() { u.Check(spec, call) }); allocations > 0 {
			t.Errorf("%s allocates %v times", line, allocations)
		}
	}
}

func TestOnlyAnOpenDefaultUserNeedsNoLogin(t *testing.T) {
	for rules, want := range map[string]bool{"on nopass": true, "off nopass": false, "on >p": false, "on": false} {
		if got := gather(t, newUser(t, "default", rules)).Initial() != nil; got != want {
			t.Errorf("%s: got %v", rules, got)
		}
	}
	app := newUser(t, "app", "on nopass")
	if users := gather(t, app); users.Initial() != nil || users.Authenticate([]byte("default"), nil) != nil || users.Authenticate([]byte("App"), nil) != nil {
		t.Error("there is a way in beside the only user")
	}
	if _, err := acl.NewUsers(app, app); err == nil {
		t.Error("a user can be defined twice")
	}
}

func TestASubscriptionOutlivesNewRulesOnlyIfTheyAllowIt(t *testing.T) {
	u := newUser(t, "u", "&a* (&b)")
	if !u.MayListen([]byte("ab"), false) || !u.MayListen([]byte("b"), false) || !u.MayListen([]byte("a*"), true) ||
		u.MayListen([]byte("c"), false) || u.MayListen([]byte("ab*"), true) {
		t.Error("want the channels a* and b, and no narrower pattern")
	}
}

func TestNoErrorOrDescriptionShowsAPassword(t *testing.T) {
	const password = "hunter2"
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(password)))
	users := gather(t, newUser(t, "u", "on >"+password))
	shown := []string{fmt.Sprintf("%v %+v", users.Named("u"), users.Named("u")), ask(t, users, resp.RESP2, "ACL", "GETUSER", "u")}
	for _, rule := range []string{password, "<" + password, "#" + password, "!" + hash, "+" + password, "%" + password, "(>" + password + ")"} {
		_, err := acl.NewUser("u", "on", rule)
		if err == nil || !strings.HasPrefix(err.Error(), `user "u", rule 2: `) {
			t.Fatalf("%s: got %v", rule, err)
		}
		shown = append(shown, err.Error())
	}
	if text := strings.Join(shown, "\n"); strings.Contains(text, password) || strings.Contains(text, hash) {
		t.Error(text)
	}
}

func FuzzAUsersDescriptionGivesTheSameRights(f *testing.F) {
	for _, seed := range []string{"on >p ~a* %R~b &c +@read -get +select|0", "+@all -config +config|get (+eval ~a) ( allkeys )", "reset #00 (", "~a) +m.read"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rules string) {
		u, err := acl.NewUser("u", strings.Split(rules, " ")...)
		// As in Redis, ~* describes %RW~* too, and a pattern's parenthesis can seem to end its selector.
		if err != nil || strings.Contains(u.String(), "~* ~") || strings.Contains(u.String(), "~* %") || strings.Count(rules, ")") > strings.Count(u.String(), " (") {
			return
		}
		again, err := acl.NewUser("u", strings.Split(u.String(), " ")[2:]...)
		if err != nil {
			t.Fatalf("%s: %v", u, err)
		}
		for _, line := range []string{"GET a", "SET b 1", "SELECT 0", "CONFIG GET a", "EVAL s 1 a", "PUBLISH c m", "SORT a GET b", "m.read a"} {
			if got, want := refusal(t, again, args(line)), refusal(t, u, args(line)); got != want {
				t.Errorf("%s, %s: got %q, want %q", u, line, got, want)
			}
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	call := args("GET app:1234")
	spec := resolve(b, call)
	for name, rules := range map[string]string{"unrestricted": "+@all ~* &*", "by key": "+@read ~log:* ~app:*"} {
		u := newUser(b, "u", rules)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				u.Check(spec, call)
			}
		})
	}
}
