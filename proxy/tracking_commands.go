package proxy

import (
	"fmt"
	"slices"
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// trackingOptions are those of CLIENT TRACKING ON.
type trackingOptions struct {
	redirect                         int64 // a client's id, or 0
	redirectBroken                   bool
	broadcast, optIn, optOut, noLoop bool
	prefixes                         []string
}

// flags lists the options that are on, by the names of both the command and TRACKINGINFO.
func (o trackingOptions) flags() (names []string) {
	for i, on := range []bool{o.broadcast, o.optIn, o.optOut, o.noLoop} {
		if on {
			names = append(names, []string{"bcast", "optin", "optout", "noloop"}[i])
		}
	}
	return names
}

// command turns tracking on for a link.
func (o trackingOptions) command() []string {
	words := append([]string{"CLIENT", "TRACKING", "ON"}, o.flags()...)
	for _, prefix := range o.prefixes {
		words = append(words, "PREFIX", prefix)
	}
	return words
}

func parseTrackingOptions(args [][]byte) (o trackingOptions, failure string) {
	for i := 0; i < len(args); i++ {
		switch option, hasValue := args[i], i+1 < len(args); {
		case command.Is(option, "redirect") && hasValue:
			if o.redirect != 0 {
				return o, "ERR A client can only redirect to a single other client"
			}
			i++
			var ok bool
			if o.redirect, ok = resp.ParseInt(args[i]); !ok {
				return o, command.ErrNotInteger.Error()
			}
			if o.redirect == 0 {
				return o, errorNoRedirectTarget
			}
		case command.Is(option, "prefix") && hasValue:
			i++
			o.prefixes = append(o.prefixes, string(args[i]))
		case command.Is(option, "bcast"):
			o.broadcast = true
		case command.Is(option, "optin"):
			o.optIn = true
		case command.Is(option, "optout"):
			o.optOut = true
		case command.Is(option, "noloop"):
			o.noLoop = true
		default:
			return o, command.ErrSyntax.Error()
		}
	}
	return o, ""
}

const errorNoRedirectTarget = "ERR The client ID you want redirect to does not exist"

// conflict says why the options cannot be turned on, given those that already are.
func (o trackingOptions) conflict(present *tracker) string {
	const switchFirst = " before disabling tracking for this client, and then re-enabling it with a different mode."
	var had trackingOptions
	if present != nil {
		had = present.options
	}
	switch {
	case !o.broadcast && o.prefixes != nil:
		return "ERR PREFIX option requires BCAST mode to be enabled"
	case present != nil && had.broadcast != o.broadcast:
		return "ERR You can't switch BCAST mode on/off" + switchFirst
	case o.broadcast && (o.optIn || o.optOut):
		return "ERR OPTIN and OPTOUT are not compatible with BCAST"
	case o.optIn && o.optOut:
		return "ERR You can't specify both OPTIN mode and OPTOUT mode"
	case o.optIn && had.optOut || o.optOut && had.optIn:
		return "ERR You can't switch OPTIN/OPTOUT mode" + switchFirst
	case len(o.prefixes)+len(had.prefixes) > maxTrackedPrefixes:
		return fmt.Sprintf("ERR a client may track at most %d prefixes", maxTrackedPrefixes)
	}
	for i, prefix := range o.prefixes {
		for j, other := range slices.Concat(had.prefixes, o.prefixes[i+1:]) {
			if !strings.HasPrefix(prefix, other) && !strings.HasPrefix(other, prefix) {
				continue
			}
			which := "another provided"
			if j < len(had.prefixes) {
				which = "an existing"
			}
			return fmt.Sprintf("ERR Prefix '%s' overlaps with %s prefix '%s'. Prefixes for a single client must not overlap.", prefix, which, other)
		}
	}
	return ""
}

func (t *task) setTracking(cmd call) []byte {
	options, failure := parseTrackingOptions(cmd.args[3:])
	if failure != "" {
		return errorReply(failure)
	}
	target := t.client
	if options.redirect != 0 {
		if target = t.findClient(options.redirect, func(*client) {}); target == nil {
			return errorReply(errorNoRedirectTarget)
		}
	}
	switch {
	case command.Is(cmd.args[2], "off"):
		t.stopTracking()
		return replyOK
	case !command.Is(cmd.args[2], "on"):
		return errorReply(command.ErrSyntax)
	}
	if conflict := options.conflict(t.tracker); conflict != "" {
		return errorReply(conflict)
	}
	if options.broadcast && options.prefixes == nil {
		options.prefixes = []string{""}
	}
	if present := t.tracker; present != nil {
		options.prefixes = slices.Concat(present.options.prefixes, options.prefixes)
		changed := !slices.Equal(present.options.command(), options.command())
		if present.options, present.target = options, target; changed {
			present.startOver()
		}
		return replyOK
	}
	return t.startTracking(options, target)
}

// startTracking fails only if no shard can track.
func (t *task) startTracking(options trackingOptions, target *client) []byte {
	t.tracker = &tracker{client: t.client, options: options, target: target, links: map[*shard]*link{}}
	t.tracker.relisten = t.pool.worker.loop.NewTimer(t.tracker.listenEverywhere)
	t.pool.trackers++
	if t.watch != nil {
		t.watch.connection = -1 // Its link would not track the transaction's reads.
	}
	replies := t.broadcast("PING")
	if slices.ContainsFunc(replies, succeeded) {
		return replyOK
	}
	t.stopTracking()
	return replies[0].Raw
}

func (c *client) setCaching(cmd call) []byte {
	switch choice := cmd.args[2]; {
	case c.tracker == nil:
		return errorReply("ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case command.Is(choice, "yes") && !c.tracker.options.optIn:
		return errorReply("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case command.Is(choice, "no") && !c.tracker.options.optOut:
		return errorReply("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !command.Is(choice, "yes") && !command.Is(choice, "no"):
		return errorReply(command.ErrSyntax)
	}
	c.modes |= modeCaching
	return replyOK
}

// redirect is the id that invalidations go to: 0 for the client itself, -1 without tracking.
func (c *client) redirect() int64 {
	if c.tracker == nil {
		return -1
	}
	return c.tracker.options.redirect
}

func (c *client) trackingInfo(call) []byte {
	flags, options := []string{"off"}, trackingOptions{}
	if c.tracker != nil {
		options = c.tracker.options
		flags = append([]string{"on"}, options.flags()...)
	}
	switch {
	case c.modes&modeCaching == 0:
	case options.optIn:
		flags = slices.Insert(flags, 2, "caching-yes")
	default:
		flags = slices.Insert(flags, 2, "caching-no")
	}
	if options.redirectBroken {
		flags = append(flags, "broken_redirect")
	}
	reply := appendStrings(resp.AppendMapHeader(nil, c.lane.protocol, 3), "flags")
	reply = appendStrings(resp.AppendSetHeader(reply, c.lane.protocol, len(flags)), flags...)
	reply = appendStrings(resp.AppendInt(appendStrings(reply, "redirect"), c.redirect()), "prefixes")
	return resp.AppendCommand(reply, slices.Sorted(slices.Values(options.prefixes))...)
}
