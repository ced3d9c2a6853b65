package reach_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/script/reach"
)

// describe lists the keys of a call with the KEYS k1 and k2 and the ARGV a1 and a2. A star stands for anything.
func describe(r reach.Reach) string {
	var found []string
	for _, key := range r.Keys {
		for _, text := range key.AppendTexts(nil, [][]byte{[]byte("k1"), []byte("k2")}, [][]byte{[]byte("a1"), []byte("a2")}) {
			found = append(found, string(text)+map[bool]string{true: "*"}[key.IsPrefix])
		}
	}
	if r.OtherKeys {
		return "*"
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(found))), " ")
}

func TestKeysAreFollowedThroughVariablesAndFunctions(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]string{
		`return 1`: "",
		`redis.call('PUBLISH', ARGV[1], ARGV[2])`:                                                           "",
		`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call("del", KEYS[1]) end`:               "k1",
		`local call, key = redis.pcall, KEYS[2] call('HSET', key, unpack(ARGV))`:                            "k2",
		`local r = redis r.call('GET', KEYS[1])`:                                                            "k1",
		`server.call('GET', KEYS[1])`:                                                                       "k1",
		`for _, key in ipairs(KEYS) do redis.call('INCR', key) end`:                                         "k1 k2",
		`for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[i]) end`:                                       "k1 k2",
		`redis.call('DEL', unpack(KEYS))`:                                                                   "k1 k2",
		`redis.call('MSET', KEYS[1], ARGV[1], KEYS[2], ARGV[2])`:                                            "k1 k2",
		`redis.call('BLPOP', KEYS[1], 0)`:                                                                   "k1",
		`redis.call('ZUNIONSTORE', KEYS[1], 1, KEYS[2], 'WEIGHTS', ARGV[1])`:                                "k1 k2",
		`redis.call('XGROUP', 'create', KEYS[1], 'g', '$')`:                                                 "k1",
		`redis.call(ARGV[1] == 'l' and 'LPUSH' or 'RPUSH', KEYS[1], 1)`:                                     "k1",
		`local function get(key) return redis.call('GET', key) end get(KEYS[1]) get('x')`:                   "k1 x",
		`local function name(id) return KEYS[1] .. ':' .. id end redis.call('GET', name(ARGV[2]))`:          "k1:a2",
		`local function unused() redis.call('FLUSHALL') redis.call('GET', 'x') end`:                         "",
		`redis.call('GET', ARGV[1] .. redis.call('LPOP', KEYS[1]))`:                                         "a1* k1",
		`pcall(function() redis.call('GET', KEYS[1]) end)`:                                                  "k1",
		`local key = KEYS[1] for i = 1, 2 do redis.call('GET', key) key = 'late' end`:                       "k1 late",
		`local f = function() end local function g() f() end f = function() redis.call('GET', 'x') end g()`: "x",
		`local KEYS = ARGV redis.call('GET', KEYS[1])`:                                                      "a1",
		`local KEYS = KEYS repeat local KEYS = ARGV until redis.call('GET', KEYS[2])`:                       "a2",
		`table.remove(ARGV, 1) redis.call('SET', KEYS[1], ARGV[1])`:                                         "k1",
		"--[==[ ]] redis.call('GET', 'x') ]==] redis.call('GET', '--') -- \r redis.call('GET', 'y')":        "-- y",
	} {
		if got := describe(reach.Of(source, "")); got != want {
			t.Errorf("%s\nreaches %q, want %q", source, got, want)
		}
	}
}

func TestWhatCannotBeFollowedCountsAsAnything(t *testing.T) {
	t.Parallel()
	for _, source := range []string{
		`redis.call(ARGV[1], KEYS[1])`,
		`redis.call('GE' .. ARGV[1], KEYS[1])`,
		`redis.call(unpack(ARGV))`,
		`redis.call('JSON.MGET', KEYS[1], ARGV[1], '$')`,
		`redis.call('OBJECT', ARGV[1], KEYS[1])`,
		`redis.call('DEL', KEYS[1], ...)`,
		`redis.call('DEL', KEYS[1], string.match('x y', '(.) (.)'))`,
		`local function two() return KEYS[1], 'x' end redis.call('DEL', two())`,
		`redis.call('SORT', KEYS[1], ARGV[1], ARGV[2])`,
		`redis.call('ZUNIONSTORE', KEYS[1], ARGV[1], KEYS[2], ARGV[2])`,
		`local unpack = function() return string.rep('x', 2) end redis.call('DEL', unpack(KEYS))`,
		`local function ipairs() return next, {'x'} end for _, key in ipairs(KEYS) do redis.call('GET', key) end`,
		`for index in pairs(KEYS) do redis.call('GET', index) end`,
		`KEYS[1] = 'x' redis.call('GET', KEYS[1])`,
		`local keys = KEYS keys[1] = 'x' redis.call('GET', KEYS[1])`,
		`table.insert(KEYS, 'x') redis.call('DEL', unpack(KEYS))`,
		`local function spoil(t) t[1] = 'x' end spoil(KEYS) redis.call('GET', KEYS[1])`,
		`local function spoil(...) local t = ... t[1] = 'x' end spoil(KEYS) redis.call('GET', KEYS[1])`,
		`local function both() return 1, KEYS end local _, t = both() t[1] = 'x' redis.call('GET', KEYS[1])`,
		`local _, t = ipairs(KEYS) t[1] = 'x' redis.call('GET', KEYS[1])`,
		`local box = {KEYS} box[1][1] = 'x' redis.call('GET', KEYS[1])`,
		`local _, t = pcall(function() return KEYS end) t[1] = 'x' redis.call('GET', KEYS[1])`,
		`local t = {[true] = 'x'} redis.call('GET', t[true])`,
		`redis.call('GET', tostring(nil))`,
		`redis.call('GET', KEYS[1] .. setmetatable({}, {__concat = function() return 'x' end}))`,
		`redis.call('GET', false .. setmetatable({}, {__concat = function() return 'x' end}))`,
		`pcall(redis.call, 'GET', 'x')`,
		`local t = {go = redis.call} t.go('GET', 'x')`,
		`redis['ca' .. ARGV[1]]('GET', 'x')`,
		`for _, f in pairs(redis) do f('GET', 'x') end`,
		`rawget(redis, 'call')('GET', 'x')`,
		`local f = ARGV[1] and redis.call or string.len f('GET', 'x')`,
		`(function(...) (...)('GET', 'x') end)(redis.call)`,
		`local t = {} function t:get(key) redis.call('GET', key) end t:get(KEYS[1])`,
		`_G['red' .. 'is'].call('GET', 'x')`,
		`loadstring(ARGV[1])()`,
		`getfenv().redis.call('GET', 'x')`,
		`unpack = nil`,
		`this does not parse`,
	} {
		if r := reach.Of(source, ""); !r.OtherKeys || r.OnlyDeclared() {
			t.Errorf("%s\nreaches only %q", source, describe(r))
		}
	}
}

func TestALibrarysFunctionsAreToldApartUnlessTheyShareState(t *testing.T) {
	t.Parallel()
	const library = `%s
		local function get(key) return redis.call('GET', key) end
		redis.register_function('own', function(keys) return get(keys[1]) end)
		redis.register_function{function_name = 'other', callback = function(keys, args) %s return get(args[1]) end}`
	for _, c := range []struct{ top, inOther, function, want string }{
		{"", "", "OWN", "k1"},
		{"", "", "other", "a1"},
		{"local limits = {1, 2}", "", "own", "k1"},
		{"local last", "last = keys[1]", "own", "*"},
		{"local later = {}", "later[1] = function() get(keys[1]) end", "own", "*"},
		{"local later = {}", "later[1] = redis.call", "own", "*"},
	} {
		if got := describe(reach.Of(fmt.Sprintf(library, c.top, c.inOther), c.function)); got != c.want {
			t.Errorf("%+v reaches %q", c, got)
		}
	}
}

func TestEveryCallIsInstrumentedOrNone(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]string{
		`return redis.call('GET', f('('))`:                         `return redis.call(check('GET', f('(')))`,
		"local c = redis.pcall c --[[ ) ]] (\n'GET', c('GET', 1))": "local c = redis.pcall c --[[ ) ]] (check(\n'GET', c(check('GET', 1))))",
		`local c, t = redis.call, {} t.c(1) t:c(2) c(1 .. c(3))`:   `local c, t = redis.call, {} t.c(1) t:c(2) c(check(1 .. c(check(3))))`,
		`redis.call 'PING'`:    "",
		`(redis.call)('PING')`: "",
		`redis['call']('PING') local function unused() redis.call('PING') end`: "",
		`local c = redis.call c('PING') do local c = string.len c('x') end`:    "",
		`pcall(redis.call, 'PING')`: "",
	} {
		if got, ok := reach.Instrument(source, "", "check"); ok != (want != "") || ok && got != want {
			t.Errorf("%s\ngives %q, %v", source, got, ok)
		}
	}
}

func FuzzAnySourceIsAnalysed(f *testing.F) {
	f.Add(`local function f(k, ...) return redis.call('GET', k .. "x", ...) end for _, k in pairs(KEYS) do f(k) end --[[`)
	f.Add(`redis.register_function{function_name = 'f', callback = function(keys) redis.call('SINTERCARD', 1, keys[1]) end}`)
	f.Fuzz(func(t *testing.T, source string) {
		r := reach.Of(source, "f")
		if instrumented, ok := reach.Instrument(source, "f", "check"); ok && (r.Escapes || strings.Count(instrumented, "\n") != strings.Count(source, "\n")) {
			t.Errorf("%q gives %q", source, instrumented)
		}
	})
}
