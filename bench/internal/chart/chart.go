// Package chart draws the manual's bar charts as SVG.
package chart

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"
)

// Chart is groups of horizontal bars on one scale from zero.
type Chart struct {
	Title string
	// Series names the bars of a group.
	Series []string
	Groups []Group
}

// Group has a value for each series.
type Group struct {
	Label  string
	Values []float64
}

const (
	width, margin           = 720, 16
	labelWidth, valueWidth  = 200, 56
	barHeight, groupGap     = 14, 10
	headHeight, legendWidth = 64, 110
)

// Save writes the chart to a file in a folder, unless no folder is given.
func (c Chart) Save(folder, name string) error {
	if folder == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(folder, name), []byte(c.svg()), 0o644)
}

func (c Chart) svg() string {
	colours, longest := []string{"#2563c9", "#a8adb5"}, 0.0
	for _, group := range c.Groups {
		for _, value := range group.Values {
			longest = max(longest, value)
		}
	}
	var body strings.Builder
	text := func(x, y int, anchor, content string) {
		fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='%s'>%s</text>\n", x, y+barHeight-3, anchor, html.EscapeString(content))
	}
	bar := func(x, y, length, series int, label string) {
		fmt.Fprintf(&body, "<rect x='%d' y='%d' width='%d' height='%d' fill='%s'/>\n", x, y, length, barHeight-1, colours[series])
		text(x+length+6, y, "start", label)
	}
	text(labelWidth, margin, "start", c.Title)
	for series, name := range c.Series {
		bar(labelWidth+series*legendWidth, margin+barHeight+groupGap, barHeight, series, name)
	}
	y := headHeight
	for _, group := range c.Groups {
		text(labelWidth-groupGap, y+(len(group.Values)-1)*barHeight/2, "end", group.Label)
		for series, value := range group.Values {
			bar(labelWidth, y, max(int(value/longest*(width-labelWidth-valueWidth)), 1), series, fmt.Sprintf("%.2f", value))
			y += barHeight
		}
		y += groupGap
	}
	// The white ground keeps it legible on a dark page.
	return fmt.Sprintf("<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='12' fill='#1c2026'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", width, y+margin, &body)
}
