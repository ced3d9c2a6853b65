package agreement

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"keyway/conf"
)

func compare(here, there conf.Pool) []Difference {
	question, read := Ask(here)
	return append(CompareShown(here, Shown(there)), read(question.Answer(there))...)
}

func withUsers(users ...conf.User) conf.Pool { return conf.Pool{Security: conf.Security{Users: users}} }

func TestOnlyWhatIsInForceDiffers(t *testing.T) {
	app, hashed := conf.User{Name: "app", Password: "one"}, conf.User{Name: "app", PasswordSHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("one")))}
	ack := func(mode conf.AckMode, prefixes ...string) conf.Pool {
		return conf.Pool{WriteAck: conf.WriteAck{Mode: mode, Prefixes: prefixes}}
	}
	for i, test := range []struct {
		here, there conf.Pool
		want        []Difference
	}{
		{conf.Pool{Password: "one"}, conf.Pool{Password: "one", Security: conf.Security{PasswordFile: "file"}}, nil},
		{conf.Pool{Password: "one"}, conf.Pool{Password: "two"}, []Difference{{Setting: "password"}}},
		{conf.Pool{Password: "one"}, conf.Pool{}, []Difference{{Setting: "password"}}},
		{withUsers(app, conf.User{Name: "b"}), withUsers(conf.User{Name: "b"}, hashed), nil},
		{withUsers(app), withUsers(conf.User{Name: "app", Password: "two"}), []Difference{{Setting: "users"}}},
		{conf.Pool{}, conf.Pool{Database: 1, CrossShardWrites: true}, []Difference{{"cross_shard_writes", "false", "true"}, {"database", "0", "1"}}},
		{conf.Pool{}, ack(conf.AckInSync), nil},
		{conf.Pool{}, ack(conf.AckPrimary), []Difference{{"write_ack", "in-sync", "primary"}}},
		{ack(conf.AckReplica, "a", "b"), ack(conf.AckReplica, "b", "a"), nil},
		{ack(conf.AckReplica, "a"), ack(conf.AckReplica), []Difference{{Setting: "write_ack_prefixes"}}},
	} {
		if got := compare(test.here, test.there); !slices.Equal(got, test.want) {
			t.Errorf("case %d: got %v, want %v", i, got, test.want)
		}
	}
}

func TestASettingThatTheOtherReleaseLacksIsPassedOver(t *testing.T) {
	pool := conf.Pool{Database: 1, Password: "one"}
	_, read := Ask(pool)
	if found := append(CompareShown(pool, map[string]string{"newer": "x"}), read(Question{"newer": nil}.Answer(pool))...); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}

func TestAPasswordNeverLooksTheSameTwice(t *testing.T) {
	pool := conf.Pool{Password: "one"}
	first, read := Ask(pool)
	second, _ := Ask(pool)
	if bytes.Equal(first["password"], second["password"]) || bytes.Equal(first.Answer(pool)["password"].Own, first.Answer(pool)["password"].Own) {
		t.Error("what is sent depends on the password alone")
	}
	if len(read(Question{"password": []byte("no point")}.Answer(pool))) != 1 || len(read(Answer{"password": {}})) != 1 {
		t.Error("a damaged exchange counts as agreement")
	}
}
