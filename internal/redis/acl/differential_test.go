package acl_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// source makes random users and calls, from so few words that they often meet.
type source struct {
	*rand.Rand
	specs []*command.Spec
}

func newSource(seed uint64) source {
	return source{rand.New(rand.NewPCG(seed, 0)), slices.DeleteFunc(slices.Collect(command.All()), beyondRedis72)}
}

func beyondRedis72(spec *command.Spec) bool { return spec.Flags.Has(command.Newer | command.Module) }

func (s source) pick(words string) string {
	choices := strings.Fields(words)
	return choices[s.IntN(len(choices))]
}

func (s source) name() string { return s.pick("a:1 a:2 b:1 b:2 c a:* 0") }

func (s source) right() string {
	sign, pattern := s.pick("+ + -"), s.pick(`a:* b:* ?:1 [ab]:2 c * a\:1`)
	switch s.IntN(10) {
	case 0, 1:
		return sign + "@" + s.pick(strings.Replace(strings.Join(command.AllCategories.Names(), " "), "array", "ALL", 1))
	case 2:
		return sign + s.specs[s.IntN(len(s.specs))].Name
	case 3:
		return sign + s.pick("config CONFIG|get client client|id command command|count select select|0 echo|C sort eval fcall_ro set auth")
	case 4, 5, 6:
		return s.pick("~ ~ %R~ %W~ %rw~") + pattern
	case 7, 8:
		return "&" + pattern
	}
	return s.pick("allkeys resetkeys allchannels ResetChannels allcommands nocommands")
}

func (s source) rights() []string {
	rules := []string{s.pick("+@all +@all -@all")}
	for range s.IntN(9) {
		rules = append(rules, s.right())
	}
	return rules
}

func (s source) rules() []string {
	rules := s.rights()
	for range s.IntN(3) {
		selector := "(" + strings.Join(s.rights(), " ") + ")"
		if s.IntN(2) == 0 {
			rules = append(rules, selector)
		} else {
			rules = append(rules, strings.Fields(selector)...)
		}
	}
	for range s.IntN(5) {
		rule := s.pick(fmt.Sprintf("on on ON off >p >q <p #%x !%[1]x nopass resetpass clearselectors reset", sha256.Sum256([]byte("q"))))
		rules = slices.Insert(rules, s.IntN(2)*len(rules), rule)
	}
	return rules
}

// shapes are calls that arity alone does not describe. Each K becomes a name.
var shapes = map[string][]string{
	"set":               {"K K", "K K GET", "K get nx"},
	"bitfield":          {"K", "K GET u8 0 OVERFLOW SAT", "K GET u8 0 INCRBY u8 0 1"},
	"sort":              {"K", "K STORE K", "K BY K", "K BY nosort GET #", "K LIMIT 0 1 GET K BY K STORE K"},
	"sort_ro":           {"K", "K by K", "K BY K get K"},
	"georadius":         {"K 0 0 1 m", "K 0 0 1 m STORE K", "K 0 0 1 m STOREDIST K"},
	"georadiusbymember": {"K K 1 m", "K K 1 m COUNT 1 STORE K"},
	"pfmerge":           {"K K", "K K K"},
	"migrate":           {"h 1 K 0 1", `h 1 "" 0 1 KEYS K K`},
	"xread":             {"STREAMS K 0", "COUNT 1 STREAMS K K 0 0"},
	"xreadgroup":        {"GROUP g K NOACK STREAMS K K > >"},
	"blmpop":            {"0 2 K K LEFT"}, "bzmpop": {"0 1 K MIN"}, "lmpop": {"2 K K LEFT"}, "zmpop": {"2 K K MIN"},
	"sintercard": {"2 K K"}, "zintercard": {"2 K K"}, "zdiff": {"2 K K"}, "zinter": {"1 K"}, "zunion": {"2 K K"},
	"zdiffstore": {"K 2 K K"}, "zinterstore": {"K 1 K"}, "zunionstore": {"K 2 K K"},
}

func (s source) call(spec *command.Spec) []string {
	title := strings.Fields(spec.Title())
	var shape string
	switch choices := shapes[spec.Name]; {
	case spec.Arity > 0:
		shape = strings.Repeat("K ", spec.Arity-len(title))
	case choices != nil:
		shape = choices[s.IntN(len(choices))]
	case isScript(spec):
		shape = []string{"s 0 K", "s 1 K K", "s 2 K K"}[s.IntN(3)]
	default:
		shape = strings.Repeat("K ", s.IntN(3)-spec.Arity-len(title))
	}
	words := title
	for _, word := range args(shape) {
		if string(word) == "K" {
			word = []byte(s.name())
		}
		words = append(words, string(word))
	}
	return words
}

func isScript(spec *command.Spec) bool {
	return strings.HasPrefix(spec.Name, "eval") || strings.HasPrefix(spec.Name, "fcall")
}

// setUser makes the user u on both sides, and returns nil if both refuse the rules.
func setUser(t *testing.T, c *testkit.Conn, rules []string) *acl.Users {
	t.Helper()
	c.Do("ACL", "DELUSER", "u")
	theirs := c.Do(append([]string{"ACL", "SETUSER", "u"}, rules...)...).Err()
	u, ours := acl.NewUser("u", rules...)
	if (ours == nil) != (theirs == nil) {
		t.Fatalf("%q: got %v, want %v", rules, ours, theirs)
	}
	if ours != nil {
		return nil
	}
	return gather(t, newUser(t, "default", "on nopass ~* &* +@all"), u)
}

// pipeline returns a server's replies to some calls, each with prefix in front.
func pipeline(c *testkit.Conn, calls [][]string, prefix ...string) []resp.Value {
	var batch []byte
	for _, call := range calls {
		batch = resp.AppendCommand(batch, slices.Concat(prefix, call)...)
	}
	c.SendRaw(string(batch))
	replies := make([]resp.Value, len(calls))
	for i := range replies {
		replies[i] = c.Receive()
	}
	return replies
}

func TestDryRunAgreesWithRedisOnEveryCommandForRandomUsers(t *testing.T) {
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	outcomes := map[string]int{}
	for seed := range uint64(300) {
		s := newSource(seed)
		rules := s.rules()
		users := setUser(t, c, rules)
		if users == nil {
			outcomes["invalid"]++
			continue
		}
		var calls [][]string
		for _, spec := range s.specs {
			calls = append(calls, s.call(spec))
		}
		for i, want := range pipeline(c, calls, "ACL", "DRYRUN", "u") {
			if got := ask(t, users, resp.RESP2, append([]string{"ACL", "DRYRUN", "u"}, calls[i]...)...); got != string(want.Raw) {
				t.Fatalf("seed %d, %q, %q: got %q, want %q", seed, rules, calls[i], got, want.Raw)
			}
			outcomes[want.String()[strings.LastIndex(want.String(), " ")+1:]]++
		}
	}
	for _, outcome := range []string{"invalid", "OK", "command", "key", "channel"} {
		if outcomes[outcome] < 20 {
			t.Errorf("too few cases end in %q: %v", outcome, outcomes)
		}
	}
}

func TestRealCallsAreRefusedInRedissWords(t *testing.T) {
	server := testkit.StartRedis(t)
	admin, refusals := testkit.Dial(t, server.Addr), map[string]int{}
	for seed := range uint64(150) {
		s := newSource(seed)
		rules := append(s.rules(), "on", "nopass")
		users := setUser(t, admin, rules)
		if users == nil {
			continue
		}
		// Any command is sent if it is denied, and otherwise only one that ends at once and dials nobody.
		calls, want := [][]string{{"AUTH", "u", "any"}}, []string{""}
		for _, spec := range slices.Concat(s.specs, slices.Repeat([]*command.Spec{command.Named("sort"), command.Named("sort_ro")}, 10)) {
			call := s.call(spec)
			if _, err := command.Resolve(toArgs(call)); err != nil || spec.Name == "migrate" || spec.Flags.Has(command.Admin) {
				continue
			}
			text := refusal(t, users.Named("u"), toArgs(call))
			if text != "" || spec.HasKeys() && !spec.Flags.Has(command.Blocking) || strings.HasSuffix(spec.Name, "publish") {
				calls, want = append(calls, call), append(want, text)
			}
		}
		c := testkit.Dial(t, server.Addr)
		for i, reply := range pipeline(c, calls) {
			theirs := strings.TrimPrefix(reply.String(), "EXECABORT Transaction discarded because of: ")
			if !strings.HasPrefix(theirs, "NOPERM") && !strings.Contains(theirs, "ACL permissions") {
				theirs = ""
			}
			if theirs != want[i] {
				t.Fatalf("seed %d, %q, %q: got %q, want %q", seed, rules, calls[i], want[i], reply.Raw)
			}
			kind, _, _ := strings.Cut(theirs, "'")
			refusals[kind]++
		}
		c.Close()
	}
	if len(refusals) != 6 {
		t.Errorf("want calls that pass and five kinds of refusal, got %v", refusals)
	}
}

func TestUsersLogInAndAreDescribedAsInRedisButForHashes(t *testing.T) {
	server := testkit.StartRedis(t)
	c, guest := testkit.Dial(t, server.Addr), testkit.Dial(t, server.Addr)
	c.Do("HELLO", "3")
	hidden := regexp.MustCompile(" (sanitize-payload|#[0-9a-f]{64})")
	for seed := range uint64(500) {
		rules := newSource(seed).rules()
		users := setUser(t, c, rules)
		if users == nil {
			continue
		}
		for _, password := range []string{"p", "q", ""} {
			if got, want := users.Authenticate([]byte("u"), []byte(password)) != nil, guest.Do("AUTH", "u", password).Err() == nil; got != want {
				t.Fatalf("%q: the password %q is accepted: %v", rules, password, got)
			}
		}
		guest.Do("RESET")

		var lines []string
		for _, line := range c.Do("ACL", "LIST").Elements {
			lines = append(lines, hidden.ReplaceAllString(line.String(), ""))
		}
		if got, want := ask(t, users, resp.RESP3, "ACL", "LIST"), string(resp.AppendCommand(nil, lines...)); got != want {
			t.Fatalf("%q: got %q, want %q", rules, got, want)
		}

		theirs := c.Do("ACL", "GETUSER", "u")
		flags, passwords := theirs.Elements[1], theirs.Elements[3]
		want := strings.NewReplacer(
			fmt.Sprintf("~%d\r\n", len(flags.Elements)), fmt.Sprintf("~%d\r\n", len(flags.Elements)-1),
			"$16\r\nsanitize-payload\r\n", "", string(passwords.Raw), "*0\r\n",
		).Replace(string(theirs.Raw))
		if got := ask(t, users, resp.RESP3, "ACL", "GETUSER", "u"); got != want {
			t.Fatalf("%q: got %q, want %q", rules, got, want)
		}
	}
}

func TestOddRulesAndQuestionsFareAsInRedis(t *testing.T) {
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	for _, line := range []string{
		`""`, "+", "-", "+@", "+@nosuch", "+nosuch", "+get|", "-select|0", "+config|nosuch", "+config|get|x", "+|get", "~", "&", ">",
		"%", "%~a", "%X~a", "%RR~a", `"~a b"`, `"&a b"`, `"~a\x00"`, "#abc", "#" + strings.Repeat("A", 64), "<p", "()", "( )", "(+get", "+get)",
		"(on)", "(>p)", "((+get))", "(reset)", "~* ~a", "&* &a", "%RW~* ~a", "skip-sanitize-payload", "secret",
	} {
		setUser(t, c, toWords(args(line)))
	}
	users := setUser(t, c, []string{"+get"})
	for _, line := range []string{
		"WHOAMI", "USERS", "GETUSER nobody", "CAT nosuch", "CAT all", "CAT a b", "DRYRUN nobody GET a", "DRYRUN u nosuch", "DRYRUN u GET",
		"DRYRUN u CONFIG nosuch", "DRYRUN u CONFIG", `DRYRUN u GET ""`,
	} {
		call := toWords(args("ACL " + line))
		c.Expect(ask(t, users, resp.RESP2, call...), call...)
	}
	names := func(reply resp.Value) (sorted []string) {
		for _, name := range reply.Elements {
			if spec := command.Named(name.String()); name.String() != "array" && (spec == nil || !beyondRedis72(spec)) {
				sorted = append(sorted, name.String())
			}
		}
		slices.Sort(sorted)
		return sorted
	}
	for _, category := range append(names(c.Do("ACL", "CAT")), "") {
		call := strings.Fields("ACL CAT " + category)
		ours, _ := resp.Decode([]byte(ask(t, users, resp.RESP2, call...)))
		if got, want := names(ours), names(c.Do(call...)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", call, got, want)
		}
	}
}
