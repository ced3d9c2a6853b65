package test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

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
