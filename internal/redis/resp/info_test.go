package resp

import (
	"maps"
	"testing"
)

func TestInfoDatabasesAreThoseThatHoldKeys(t *testing.T) {
	t.Parallel()
	const info = "# Server\r\ndbfilename:keys=9\r\n# Keyspace\r\ndb0:keys=4,expires=1,avg_ttl=500,subexpiry=0\r\n" +
		"db3:keys=0,expires=0,avg_ttl=0\r\ndb12:keys=7\r\ndb0_distrib_strings_sizes:2=1\r\n"
	want := map[int]Database{0: {Keys: 4, Expires: 1, AverageTTLMillis: 500}, 12: {Keys: 7}}
	if got := InfoDatabases(InfoFields(info)); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
