package test

import "testing"

func TestWarmNeverWritesIntoAnotherDatabaseThanTheFileMeans(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		k := startKeyway(t, shards)
		c := k.dial()
		for content, fault := range map[string]string{
			"SET k v\nSELECT 99\nSET k v\n":               `line 2: SELECT "99": ERR DB index is out of range; nothing was sent`,
			"MULTI\nSELECT one\nSET k v\nEXEC\n":          `line 2: SELECT "one"`,
			"MULTI\nSELECT 1\nNO.SUCH k\nEXEC\nSET k v\n": "line 4 failed as it changed the database",
			"# only a comment\n":                          "the file has no commands",
		} {
			k.refuse([]string{"warm", k.write("bad.txt", content)}, fault)
			c.Expect(":0\r\n", "DBSIZE")
		}
		expectIn(t, k.operate("warm", k.write("good.txt", "# lines end with CR\rSET k zero\rSELECT 1\rSET k one\r")), "3 commands answered")
		c.Expect(bulk("zero"), "GET", "k")
		c.Expect(ok, "SELECT", "1")
		c.Expect(bulk("one"), "GET", "k")
	})
}

func TestWarmSendsNoTransactionThatWouldRunAsSingleCommands(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, `embedded: 1, users: [{name: default, rules: "on nopass ~* +@all -multi"}]`)
	k.refuse([]string{"warm", k.write("data.txt", "MULTI\nSET k v\nEXEC\n")}, "line 1: MULTI: NOPERM", "nothing was sent")
	k.dial().Expect(":0\r\n", "DBSIZE")
}
