package stdlib

import "keyway/internal/redis/lua"

func coroutineLibrary() Library {
	return Library{
		"create":  func(c lua.Call) { c.Push(newCoroutine(c).Value()) },
		"resume":  resume,
		"running": running,
		"status":  func(c lua.Call) { c.Push(lua.String(coroutineArg(c).Status().String())) },
		"wrap":    wrap,
		"yield":   func(c lua.Call) { c.Return(c.Yield(c.Args)...) },
	}
}

func newCoroutine(c lua.Call) *lua.Coroutine {
	body := c.Arg(1).Function()
	c.Require(body != nil && !body.IsNative(), 1, "Lua function expected")
	return c.NewCoroutine(body.Value())
}

func coroutineArg(c lua.Call) *lua.Coroutine {
	coroutine := c.Arg(1).Coroutine()
	c.Require(coroutine != nil, 1, "coroutine expected")
	return coroutine
}

func resume(c lua.Call) {
	coroutine := coroutineArg(c)
	values, ok := c.Resume(coroutine, c.Args[1:])
	c.Push(lua.Bool(ok))
	c.Return(values...)
}

func running(c lua.Call) {
	if coroutine := c.Coroutine(); coroutine != nil {
		c.Push(coroutine.Value())
	} else {
		c.Push(lua.Nil())
	}
}

func wrap(c lua.Call) {
	coroutine := newCoroutine(c)
	c.Push(lua.Native(func(c lua.Call) {
		values, ok := c.Resume(coroutine, c.Args)
		if ok {
			c.Return(values...)
			return
		}
		if text, isText := values[0].ToText(); isText {
			c.Failf("%s", text)
		}
		c.Throw(values[0])
	}))
}
