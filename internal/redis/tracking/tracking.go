// Package tracking holds the options of CLIENT TRACKING and Redis's rules for them, for
// both the store and the proxy. Remembering keys and sending invalidations is their job.
package tracking

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Options are those of CLIENT TRACKING ON. Nil stands for tracking that is off.
type Options struct {
	Broadcast, OptIn, OptOut, NoLoop bool
	Prefixes                         []string
	// Redirect is the id of the client that gets the invalidations, or 0.
	Redirect int64
	// RedirectBroken says that this client has gone.
	RedirectBroken bool
}

// Parse reads what follows ON or OFF. exists reports whether a client has an id.
func Parse(args [][]byte, exists func(id int64) bool) (o Options, err error) {
	for i := 0; i < len(args); i++ {
		switch option, hasValue := args[i], i+1 < len(args); {
		case command.Is(option, "redirect") && hasValue:
			if o.Redirect != 0 {
				return o, resp.ServerError("ERR A client can only redirect to a single other client")
			}
			i++
			var ok bool
			if o.Redirect, ok = resp.ParseInt(args[i]); !ok {
				return o, command.ErrNotInteger
			}
			if !exists(o.Redirect) {
				return o, resp.ServerError("ERR The client ID you want redirect to does not exist")
			}
		case command.Is(option, "prefix") && hasValue:
			i++
			o.Prefixes = append(o.Prefixes, string(args[i]))
		case command.Is(option, "bcast"):
			o.Broadcast = true
		case command.Is(option, "optin"):
			o.OptIn = true
		case command.Is(option, "optout"):
			o.OptOut = true
		case command.Is(option, "noloop"):
			o.NoLoop = true
		default:
			return o, command.ErrSyntax
		}
	}
	return o, nil
}

// Check holds the options against each other and against those in force, if any.
// It takes time quadratic in the prefixes, of which it allows maxPrefixes.
func (o *Options) Check(current *Options, maxPrefixes int) error {
	const switchFirst = " before disabling tracking for this client, and then re-enabling it with a different mode."
	var had Options
	if current != nil {
		had = *current
	}
	switch {
	case !o.Broadcast && o.Prefixes != nil:
		return resp.ServerError("ERR PREFIX option requires BCAST mode to be enabled")
	case current != nil && had.Broadcast != o.Broadcast:
		return resp.ServerError("ERR You can't switch BCAST mode on/off" + switchFirst)
	case o.Broadcast && (o.OptIn || o.OptOut):
		return resp.ServerError("ERR OPTIN and OPTOUT are not compatible with BCAST")
	case o.OptIn && o.OptOut:
		return resp.ServerError("ERR You can't specify both OPTIN mode and OPTOUT mode")
	case o.OptIn && had.OptOut || o.OptOut && had.OptIn:
		return resp.ServerError("ERR You can't switch OPTIN/OPTOUT mode" + switchFirst)
	case len(o.Prefixes)+len(had.Prefixes) > maxPrefixes:
		return resp.ServerError(fmt.Sprintf("ERR a client may track at most %d prefixes", maxPrefixes))
	}
	for i, prefix := range o.Prefixes {
		if err := cmp.Or(overlap(prefix, "an existing", had.Prefixes), overlap(prefix, "another provided", o.Prefixes[i+1:])); err != nil {
			return err
		}
	}
	return nil
}

func overlap(prefix, which string, others []string) error {
	for _, other := range others {
		if strings.HasPrefix(prefix, other) || strings.HasPrefix(other, prefix) {
			return resp.ServerError(fmt.Sprintf(
				"ERR Prefix '%s' overlaps with %s prefix '%s'. Prefixes for a single client must not overlap.", prefix, which, other))
		}
	}
	return nil
}

// CheckCaching says why CLIENT CACHING may not be given with a choice.
func (o *Options) CheckCaching(choice []byte) error {
	switch yes, no := command.Is(choice, "yes"), command.Is(choice, "no"); {
	case o == nil:
		return resp.ServerError("ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && !o.OptIn:
		return resp.ServerError("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && !o.OptOut:
		return resp.ServerError("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return command.ErrSyntax
	}
	return nil
}

// RedirectID is the reply to CLIENT GETREDIR: -1 without tracking, and 0 without redirection.
func (o *Options) RedirectID() int64 {
	if o == nil {
		return -1
	}
	return o.Redirect
}

// Command turns the same tracking on for another connection, but for the redirection.
func (o *Options) Command() []string {
	words := append([]string{"CLIENT", "TRACKING", "ON"}, o.flags(false)...)
	for _, prefix := range o.Prefixes {
		words = append(words, "PREFIX", prefix)
	}
	return words
}

// flags lists what is on, by the names of both the command and TRACKINGINFO.
func (o *Options) flags(caching bool) (names []string) {
	note := func(name string, on bool) {
		if on {
			names = append(names, name)
		}
	}
	note("bcast", o.Broadcast)
	note("optin", o.OptIn)
	note("caching-yes", o.OptIn && caching)
	note("optout", o.OptOut)
	note("caching-no", o.OptOut && caching)
	note("noloop", o.NoLoop)
	return names
}

// AppendInfo appends the reply to CLIENT TRACKINGINFO. caching says that CLIENT CACHING holds.
func (o *Options) AppendInfo(dst []byte, protocol resp.Protocol, caching bool) []byte {
	flags, prefixes := []string{"off"}, []string(nil)
	if o != nil {
		flags, prefixes = append([]string{"on"}, o.flags(caching)...), slices.Sorted(slices.Values(o.Prefixes))
		if o.RedirectBroken {
			flags = append(flags, "broken_redirect")
		}
	}
	dst = resp.AppendBulkString(resp.AppendMapHeader(dst, protocol, 3), "flags")
	dst = resp.AppendSetHeader(dst, protocol, len(flags))
	for _, flag := range flags {
		dst = resp.AppendBulkString(dst, flag)
	}
	dst = resp.AppendInt(resp.AppendBulkString(dst, "redirect"), o.RedirectID())
	return resp.AppendCommand(resp.AppendBulkString(dst, "prefixes"), prefixes...)
}
