package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestSubscriptionsAreConfirmedWhileRepliesAreOff(t *testing.T) {
	t.Parallel()
	redis, subjects := StockRedis(t), map[string]string{"the store": OwnStore(t), "the proxy": Start(t, OwnStore).Address()}
	for _, requests := range []string{
		"CLIENT REPLY OFF\nSUBSCRIBE a b\nPING\nPSUBSCRIBE p*\nSSUBSCRIBE s\nSUBSCRIBE\nUNSUBSCRIBE a\nUNSUBSCRIBE\nPUNSUBSCRIBE\nSUNSUBSCRIBE\nUNSUBSCRIBE\n",
		"CLIENT REPLY SKIP\nSUBSCRIBE a\nPING\nUNSUBSCRIBE\n",
		"CLIENT REPLY OFF\nMULTI\nPING\nSUBSCRIBE a\nEXEC\nUNSUBSCRIBE\n",
	} {
		for _, protocol := range []string{"2", "3"} {
			replies := func(address string) (all []string) {
				c := testkit.Dial(t, address)
				c.Do("HELLO", protocol)
				c.SendRaw(requests + "CLIENT REPLY ON\nECHO end\n")
				for !slices.Contains(all, Bulk("end")) {
					all = append(all, string(c.Receive().Raw))
				}
				return all
			}
			want := replies(redis)
			for name, address := range subjects {
				if name == "the proxy" && strings.Contains(requests, "MULTI") { // It refuses SUBSCRIBE in a transaction.
					continue
				}
				if got := replies(address); !slices.Equal(got, want) {
					t.Errorf("%s answers %q in RESP%s with\n%q, want\n%q", name, requests, protocol, got, want)
				}
			}
		}
	}
}
