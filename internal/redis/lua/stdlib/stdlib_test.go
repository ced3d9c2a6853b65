package stdlib_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/lua/stdlib"
)

// runBriefly fails by panicking: anything but a Lua error would crash the store.
func runBriefly(machine *lua.Machine, body func(*lua.Thread)) {
	checkpoints := 0
	machine.Run(lua.Limits{MaxMemoryBytes: 1 << 24, Interrupt: func() error {
		if checkpoints++; checkpoints > 3 {
			return errors.New("enough")
		}
		return nil
	}}, body)
}

func TestNoArgumentsMakeALibraryFunctionPanic(t *testing.T) {
	const source = `
		local pieces = {'%', '%b', '%f', '%1', '%s', '%5.2', 'd', '[', ']', '^', '(', ')', '*', '-', '$', '\0', '\\', '\\u', 'd83d', '"',
			'{', ':', ',', '0', '0x', '9', 'e', '.', '!', '>', 'i', 'c', 's', 'x', '\145', '\129', '\203', '\217', '\220', '\255'}
		local odd = {0, 1, 2, -1, 3.5, 300, 2^31, -2^31, 2^31 - 1, 2^53, 2^63, -2^63, 1/0, 0/0, true, false, cjson.null, type, _G}
		local function any(depth)
			local kind = math.random(8)
			if kind <= 3 then
				local text = ''
				for _ = 2, math.random(6) do text = text .. pieces[math.random(#pieces)] end
				return text
			elseif kind <= 5 or depth > 2 then return odd[math.random(#odd + 1)]
			elseif kind == 6 then return function() return any(depth + 1) end
			elseif kind == 7 then return {any(depth + 1), any(depth + 1), [any(depth + 1) or 1] = 1} end
			return coroutine.create(function(...) coroutine.yield(...) end)
		end
		return pcall(..., unpack({any(0), any(0), any(0), any(0)}, 1, math.random(0, 4)))`
	var machine lua.Machine
	globals := stdlib.Globals(&machine, stdlib.NewRandom())
	chunk, err := lua.Compile("=test", source, globals)
	if err != nil {
		t.Fatal(err)
	}
	var functions []lua.Value
	runBriefly(&machine, func(thread *lua.Thread) {
		for _, library := range globals.All(thread) {
			if library.Table() == nil {
				continue
			}
			for name, member := range library.Table().All(thread) {
				if member.Function() != nil && name.Text() != "randomseed" {
					functions = append(functions, member)
				}
			}
		}
	})
	succeeded := 0
	for _, function := range functions {
		for range 500 {
			runBriefly(&machine, func(thread *lua.Thread) {
				if thread.Call(chunk, function).Truth() {
					succeeded++
				}
			})
		}
	}
	if len(functions) < 100 || succeeded < 10*len(functions) {
		t.Errorf("only %d calls of %d functions got past their checks", succeeded, len(functions))
	}
}

func TestNoSourceMakesTheCompilerOrItsCodePanic(t *testing.T) {
	tokens := strings.Fields(`a a a b b ( ( ) ) { } [ ] , , = = . : ; .. ... + - # < == and not nil 1 'x' local local function
		function end end return return do if then else while for in repeat until break goto :: --[[ ]] pairs`)
	random := rand.New(rand.NewPCG(1, 2))
	var machine lua.Machine
	globals := stdlib.Globals(&machine, stdlib.NewRandom())
	// Each source is one token away from an earlier one that compiled.
	valid := [][]string{
		strings.Fields("local function f ( x , ... ) for k , v in pairs ( a ) do a [ k ] , b = b , ... end return f , x end return f ( 1 )"),
		strings.Fields("function a : m ( ) repeat local b = { b , x = # a } until b end while a do a : m ( ) break end"),
	}
	for range 30000 {
		words := valid[random.IntN(len(valid))]
		at := random.IntN(len(words))
		words = slices.Concat(words[:at], []string{tokens[random.IntN(len(tokens))]}, words[at+random.IntN(2):])
		if chunk, err := lua.Compile("=test", "local a, b = {1}, 2 "+strings.Join(words, " "), globals); err == nil {
			valid = append(valid, words)
			runBriefly(&machine, func(thread *lua.Thread) { thread.Call(chunk) })
		}
	}
	if len(valid) < 500 {
		t.Errorf("only %d sources compiled", len(valid))
	}
}
