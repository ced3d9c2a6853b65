package test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
)

func TestAlertsAndTheDashboardAreValidAndNameOnlyRealMetrics(t *testing.T) {
	t.Parallel()
	const rulesPath = "../conf/monitoring/alerts.yml"
	promtool, k := testkit.Program(t, "promtool"), startReplicated(t, patientPool, startStore(t), startStore(t))
	rules, dashboardText := readFile(t, rulesPath), readFile(t, "../conf/monitoring/dashboard.json")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	decode(t, dashboardText, &dashboard)
	queries := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			queries += fmt.Sprintf("  - {record: panel%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	expectIn(t, run(t, exec.Command(promtool, "check", "rules", rulesPath, k.write("queries.yml", queries))), "SUCCESS")

	k.operate("hotkeys", "pin", "k")
	k.dial().Expect(ok, "SET", "k", "v")
	_, metrics := k.get("/metrics")
	lint := exec.Command(promtool, "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	run(t, lint)
	for _, name := range regexp.MustCompile(`\b(keyway|process)_\w+`).FindAllString(rules+dashboardText, -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(metrics) {
			t.Errorf("the proxy has no metric %s", name)
		}
	}
	manual := readFile(t, "../docs/alerts.md")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(manual, "| `"+alert[1]+"` |") {
			t.Errorf("the manual does not say what to do about %s", alert[1])
		}
	}
}

func TestMetricsShowShardsMemoryEvictionsLagAndTheLastBackup(t *testing.T) {
	t.Parallel()
	primary, replica := testkit.StartRedis(t), testkit.StartRedis(t)
	k := startReplicated(t, patientPool+", write_ack: primary", primary, replica)
	await := func(name string, least float64) {
		t.Helper()
		testkit.Eventually(t, fmt.Sprint(name, " reaches ", least), func() bool {
			_, metrics := k.get("/metrics")
			found := regexp.MustCompile(`(?m)^keyway_` + name + `{.*} (.*)$`).FindStringSubmatch(metrics)
			if found == nil {
				return false
			}
			value, _ := strconv.ParseFloat(found[1], 64)
			return value >= least
		})
	}
	began := time.Now().Unix()
	k.operate("backup", "saved")

	testkit.Dial(t, replica.Addr).Expect(ok, "CLIENT", "PAUSE", "600000", "WRITE") // It stops applying its primary's stream.
	direct := testkit.Dial(t, primary.Addr)
	direct.Expect(ok, "SET", "large", strings.Repeat("v", 100_000))
	direct.Expect(ok, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1000")
	await("backup_timestamp_seconds", float64(began))
	await("shard_replica_lag_bytes", 100_000)
	await("shard_memory_bytes", 100_000)
	await("shard_memory_limit_bytes", 1000)
	await("shard_evicted_keys_total", 1)
}
