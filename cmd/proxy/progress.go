package main

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"keyway/internal/control/admin"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

const (
	barColumns = 30
	barSteps   = 1000
	// lineInterval paces the lines that stand in for the bar in a log.
	lineInterval = 10 * time.Second
)

// progressDisplay draws a bar on a terminal, and elsewhere writes a line now and then.
type progressDisplay struct {
	out       io.Writer
	container *mpb.Progress // Nil without a terminal.
	bar       *mpb.Bar
	caption   atomic.Value // A string, which the bar's goroutine reads.

	// The rate is the average since first, which is when the stage began.
	stage          string
	first          state.Progress
	began, written time.Time
}

func newProgressDisplay(out io.Writer, quiet bool) *progressDisplay {
	if quiet {
		return &progressDisplay{out: io.Discard}
	}
	d := &progressDisplay{out: out}
	if isTerminal(out) {
		d.caption.Store("")
		d.container = mpb.New(mpb.WithOutput(out), mpb.WithWidth(barColumns))
		d.bar = d.container.AddBar(0, mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return d.caption.Load().(string) })))
		d.bar.SetTotal(barSteps, false) // A bar made with its total would end on reaching it.
	}
	return d
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	if !isFile {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}

func (d *progressDisplay) update(status admin.JobStatus) {
	stage := stageOf(status.Running)
	if status.Outage != "" {
		stage += ", etcd is away"
	}
	d.draw(stage, status.Running.Progress)
}

func (d *progressDisplay) draw(stage string, progress state.Progress) {
	now := time.Now()
	if stage != d.stage || progress.Bytes < d.first.Bytes {
		d.stage, d.first, d.began, d.written = stage, progress, now, time.Time{}
	}
	caption := describeProgress(stage, progress)
	if elapsed := now.Sub(d.began).Seconds(); progress.Bytes > d.first.Bytes {
		caption += fmt.Sprintf(", %s/s", resp.HumanBytes(int64(float64(progress.Bytes-d.first.Bytes)/elapsed)))
		if done, gained := fraction(progress), fraction(progress)-fraction(d.first); gained > 0 && done < 1 {
			caption += fmt.Sprintf(", %v left", time.Duration((1-done)/gained*elapsed+0.5)*time.Second)
		}
	}
	switch {
	case d.bar != nil:
		d.caption.Store(caption)
		d.bar.SetCurrent(int64(barSteps * fraction(progress)))
	case now.Sub(d.written) >= lineInterval:
		d.written = now
		fmt.Fprintln(d.out, caption)
	}
}

func (d *progressDisplay) close() {
	if d.bar != nil {
		d.bar.Abort(true)
		d.container.Wait()
	}
}

func stageOf(job *admin.RunningJob) string {
	if job.Phase == state.Holding || job.Phase == state.Undoing {
		return job.Phase.String()
	}
	return plain(cmp.Or(job.Progress.Stage, "starting"))
}

func describeProgress(stage string, progress state.Progress) string {
	text := stage
	if progress.Keys > 0 {
		text += fmt.Sprintf(": %d", progress.Keys)
		if progress.TotalKeys > progress.Keys {
			text += fmt.Sprintf(" of about %d", progress.TotalKeys)
		}
		text += " keys"
	}
	if progress.Bytes > 0 {
		text += ", " + resp.HumanBytes(progress.Bytes)
	}
	if progress.LagBytes > 0 {
		text += ", " + resp.HumanBytes(progress.LagBytes) + " behind"
	}
	return text
}

// fraction goes by keys where it can, since a total of bytes is the rougher estimate.
func fraction(progress state.Progress) float64 {
	switch {
	case progress.TotalKeys > 0:
		return min(1, float64(progress.Keys)/float64(progress.TotalKeys))
	case progress.TotalBytes > 0:
		return min(1, float64(progress.Bytes)/float64(progress.TotalBytes))
	}
	return 0
}
