// Package browsertest drives the console of a real keyway in headless Chromium. It is a
// package of its own so that nothing else compiles chromedp.
package browsertest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"keyway/internal/testkit"
)

// page is a browser's tab, which is worked by the keyboard alone.
type page struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser fails the test if a page throws, or breaks its Content-Security-Policy.
func openBrowser(t *testing.T) page {
	program := testkit.Program(t, "chromium")
	// chromedp turns the sandbox off by itself, and only for root, who cannot have it.
	allocator, release := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1440, 900), chromedp.StartTimeout(testkit.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }),
	)...)
	t.Cleanup(release)
	ctx, closeTab := chromedp.NewContext(allocator)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("the page reports: %v", message)
			}
		}
	}()
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // If it does not close by itself, release kills it.
		closeTab()
		<-read
	})
	return page{t, ctx}
}

// in returns the page for a subtest, and logs its text if that fails.
func (p page) in(t *testing.T) page {
	p.t = t
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page reads:\n%s", p.text("body"))
		}
	})
	return p
}

func (p page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, testkit.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, actions...); err != nil {
		p.t.Fatal(err)
	}
}

// holds is false too while the tab is between two pages.
func (p page) holds(format string, args ...any) bool {
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool](fmt.Sprintf("Boolean("+format+")", args...)))
	return err == nil && result
}

func (p page) text(selector string) string {
	text, _ := chromedp.Run(p.ctx, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector)))
	return text
}

func (p page) shows(selector string, fragments ...string) bool {
	text := p.text(selector)
	return !slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(text, fragment) })
}

func (p page) await(selector string, fragments ...string) {
	p.t.Helper()
	testkit.Eventually(p.t, fmt.Sprintf("%s shows %q", selector, fragments), func() bool { return p.shows(selector, fragments...) })
}

func (p page) awaitThat(what, format string, args ...any) {
	p.t.Helper()
	testkit.Eventually(p.t, what, func() bool { return p.holds(format, args...) })
}

func (p page) awaitFocusIn(selector string) {
	p.t.Helper()
	p.awaitThat("the focus is in "+selector, `document.activeElement.closest(%q)`, selector)
}

func (p page) run(script string) {
	p.t.Helper()
	p.do(chromedp.Evaluate[chromedp.Void](script))
}

// refresh cuts short the pauses between the page's requests, as coming back to its tab does.
func (p page) refresh() {
	p.t.Helper()
	p.run(`document.dispatchEvent(new Event("visibilitychange"))`)
}

// The widths of a phone and of a small laptop, in pixels.
const phone, laptop = 390, 1280

func (p page) resize(width int64) {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(width, 800))
	p.awaitThat("the window has its new width", `innerWidth === %d`, width)
}

// expectNothingCut fails if text or a button is clipped, or takes sideways scrolling, on a phone or a laptop.
func (p page) expectNothingCut() {
	p.t.Helper()
	for _, width := range []int64{phone, laptop} {
		p.resize(width)
		p.awaitThat(fmt.Sprint("nothing is cut at ", width, " px"),
			`[...document.querySelectorAll("html, dialog, header, .scroll, td, .key, .lanes b, .notice")].every((e) => e.scrollWidth <= e.clientWidth)`)
		p.screenshot(fmt.Sprint(width))
	}
}

// screenshot keeps a picture for people to look at, if the tests are run with -artifacts.
func (p page) screenshot(name string) {
	p.t.Helper()
	if flag.Lookup("test.artifacts").Value.String() != "true" {
		return
	}
	shoot := chromedp.FullScreenshot(100)
	if p.holds(`document.querySelector("dialog[open]")`) {
		shoot = chromedp.CaptureScreenshot()
	}
	picture, err := chromedp.Run(p.ctx, shoot)
	if err == nil {
		err = os.WriteFile(filepath.Join(p.t.ArtifactDir(), name+".png"), picture, 0o600)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}

// press types keys into an element, once that can have the focus.
func (p page) press(selector, keys string) {
	p.t.Helper()
	testkit.Eventually(p.t, selector+" takes the focus", func() bool {
		return p.holds(`(element => (element?.focus(), element === document.activeElement))(document.querySelector(%q))`, selector)
	})
	p.do(chromedp.KeyEvent(keys))
}

func (p page) activate(selector string) {
	p.t.Helper()
	p.press(selector, kb.Enter)
}
