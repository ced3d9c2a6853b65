package state

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/router"
)

const maxDifferencesShown = 20

// wording is how differences are put. changed takes the old value and the new.
type wording struct{ dropped, added, changed string }

var (
	// asEdit is for a config that has been changed since it made the placement.
	asEdit = wording{"was removed", "was added", "was %v and is now %v"}
	// asLag is for one that a move has left behind, where "removed" would be said of the very shard that was added.
	asLag = wording{"is not in the config", "is only in the config", "is %v, but %v in the config"}
)

// differences lists the ways in which now would give a key another owner than was
// does. The order of shards and routes is none of them.
func (w wording) differences(was, now router.Spec) []string {
	return slices.Concat(
		w.settingDifferences(was, now),
		w.memberDifferences("shard", weights(was), weights(now)),
		w.memberDifferences("the range from", rangeOwners(was), rangeOwners(now)),
		w.routeDifferences(was, now),
	)
}

func (w wording) routeDifferences(was, now router.Spec) []string {
	return w.memberDifferences("the route for", routeTargets(was), routeTargets(now))
}

// withRoutesOf returns spec without the routes for the prefixes that other does not route.
func withRoutesOf(spec, other router.Spec) router.Spec {
	routed := routeTargets(other)
	spec.Routes = slices.DeleteFunc(slices.Clone(spec.Routes), func(route router.Route) bool { return routed[route.Prefix] == "" })
	return spec
}

// routeAdvice says how to change the routes in which two specs differ, or is empty if they agree.
func routeAdvice(was, now router.Spec) string {
	if len(asEdit.routeDifferences(was, now)) == 0 {
		return ""
	}
	advice := "`keyway route list` shows the routes, and `keyway route add PREFIX SHARD` and `keyway route remove PREFIX` change them under traffic"
	toShard := func(route router.Route) bool { return route.Pool == "" }
	was.Routes, now.Routes = slices.DeleteFunc(slices.Clone(was.Routes), toShard), slices.DeleteFunc(slices.Clone(now.Routes), toShard)
	if len(asEdit.routeDifferences(was, now)) > 0 {
		advice += ", but not a route to a pool, since no move takes keys from one pool to another"
	}
	return advice
}

func firstFew(found []string) []string {
	if more := len(found) - maxDifferencesShown; more > 0 {
		return append(found[:maxDifferencesShown], fmt.Sprintf("and %d more", more))
	}
	return found
}

func changed[T comparable](w wording, setting string, was, now T) []string {
	if was == now {
		return nil
	}
	return []string{setting + " " + fmt.Sprintf(w.changed, was, now)}
}

func (w wording) settingDifferences(was, now router.Spec) []string {
	if was.Strategy != now.Strategy { // The defaults of the others change with it.
		return changed(w, "strategy", was.Strategy, now.Strategy)
	}
	return slices.Concat(
		changed(w, "hash", was.Hash, now.Hash),
		changed(w, "hash_tag", strconv.Quote(was.HashTag), strconv.Quote(now.HashTag)),
		changed(w, "partitions", was.Partitions, now.Partitions),
		changed(w, "numeric_id", was.NumericID, now.NumericID),
	)
}

// memberDifferences compares two sets of descriptions by name.
func (w wording) memberDifferences(kind string, was, now map[string]string) (found []string) {
	for _, name := range slices.Sorted(maps.Keys(was)) {
		if description, kept := now[name]; kept {
			found = append(found, changed(w, fmt.Sprintf("%s %q", kind, name), was[name], description)...)
		} else {
			found = append(found, fmt.Sprintf("%s %q (%s) %s", kind, name, was[name], w.dropped))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if _, known := was[name]; !known {
			found = append(found, fmt.Sprintf("%s %q (%s) %s", kind, name, now[name], w.added))
		}
	}
	return found
}

func weights(spec router.Spec) map[string]string {
	descriptions := map[string]string{}
	for _, shard := range spec.Shards {
		descriptions[shard.Name] = fmt.Sprintf("of weight %d", shard.Weight)
	}
	return descriptions
}

func rangeOwners(spec router.Spec) map[string]string {
	descriptions := map[string]string{}
	for _, interval := range spec.Ranges {
		descriptions[interval.From] = fmt.Sprintf("on shard %q", interval.Shard)
	}
	return descriptions
}

func routeTargets(spec router.Spec) map[string]string {
	descriptions := map[string]string{}
	for _, route := range spec.Routes {
		descriptions[route.Prefix] = fmt.Sprintf("to shard %q", route.Shard)
		if route.Pool != "" {
			descriptions[route.Prefix] = fmt.Sprintf("to pool %q", route.Pool)
		}
	}
	return descriptions
}
