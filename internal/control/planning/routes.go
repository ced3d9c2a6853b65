package planning

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"keyway/hotkey"
)

// KindRoute is the kind of the moves that add or remove a route.
const KindRoute = "route"

// AddRoute pins the keys with a prefix to a shard, in place of any route for that prefix.
type AddRoute struct {
	Prefix hotkey.Name `json:"prefix"`
	Shard  string      `json:"shard"`
}

func (c *AddRoute) propose(p *Proposal) (err error) {
	prefix := string(c.Prefix)
	if was := p.From.Locate([]byte(prefix)); was.Route == prefix && was.Shard != c.Shard {
		p.Warnings = append(p.Warnings, fmt.Sprintf("this replaces the route for %q to shard %q", prefix, was.Shard))
	}
	for _, route := range p.From.Spec().Routes {
		if len(route.Prefix) > len(prefix) && strings.HasPrefix(route.Prefix, prefix) {
			p.Warnings = append(p.Warnings, fmt.Sprintf("keys under longer routes, such as the one for %q, stay where they are", route.Prefix))
			break
		}
	}
	if strings.HasSuffix(prefix, "*") {
		p.Warnings = append(p.Warnings, fmt.Sprintf("a prefix is no pattern, so %q matches only keys that have the * in their names", prefix))
	}
	if !utf8.ValidString(prefix) {
		p.Warnings = append(p.Warnings, "a config cannot spell a prefix that is not UTF-8, so `keyway export --as config` is refused while this route exists")
	}
	p.Kind, p.Description = KindRoute, "route add "+c.Prefix.String()+" "+c.Shard
	p.To, err = p.From.AddRoute(prefix, c.Shard)
	return err
}

// RemoveRoute gives a route's keys back to the next shorter route, or to the strategy.
type RemoveRoute struct {
	Prefix hotkey.Name `json:"prefix"`
}

func (c *RemoveRoute) propose(p *Proposal) (err error) {
	p.Kind, p.Description = KindRoute, "route remove "+c.Prefix.String()
	p.To, err = p.From.RemoveRoute(string(c.Prefix))
	return err
}
