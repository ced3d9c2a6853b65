-- This goes ahead of a script, all on its first line, so it has no comment but on lines of their own.
-- Before it stand the options: reads, writes, names, allows, prefixes, routes, open, close, byID and isWhole.
local secret = table.remove(ARGV)
local base = table.remove(ARGV)
local real, known, home, wrote, stopped = redis, {}, nil, 0, nil
local find, sub, lower = string.find, string.sub, string.lower
for _, key in ipairs(KEYS) do
	known[key] = key ~= '' or #KEYS == 1
	home = home or known[key] and key
end

-- No pcall gets past this error.
local function stop(reason, word)
	word = string.gsub(sub(word, 1, 256), '.', function(c) return string.format('%02x', string.byte(c)) end)
	stopped = 'KEYWAY ' .. secret .. ' ' .. wrote .. reason .. word .. ';'
	error({err = stopped})
end
local function unlessStopped(...)
	if stopped then error({err = stopped}) end
	return ...
end
local protect, handle = pcall, xpcall
pcall = function(...) return unlessStopped(protect(...)) end
xpcall = function(...) return unlessStopped(handle(...)) end

-- Keys stay together if this gives the same for both.
local function group(key)
	for _, route in ipairs(routes) do
		if sub(key, 1, #route[1]) == route[1] then return route[2] end
	end
	if isWhole then return '' end
	local from = open and find(key, open, 1, true)
	local to = from and find(key, close, from + 1, true)
	if to and to > from + 1 then key = sub(key, from + 1, to - 1) end
	return 't' .. (byID and string.match(key, '^%D*0*(%d+)') or key)
end

local function admit(key)
	if type(key) == 'number' then key = string.format('%.17g', key) end
	if type(key) ~= 'string' or known[key] then return end
	if routes and (base == '' or sub(key, 1, #base) ~= base) and not (home and group(key) and group(key) == group(home)) then stop('k', key) end
	local allowed = not prefixes
	for _, prefix in ipairs(prefixes or {}) do allowed = allowed or sub(key, 1, #prefix) == prefix end
	if not allowed then stop('p', key) end
	known[key] = true
end

-- Redis compares options only up to a NUL, and now and then finds a command that way too.
local function keyword(word) return lower(string.match(tostring(word), '^%Z*')) end

-- This is for any command whose keys are not simply its first arguments.
local function inspect(name, ...)
	local words = {...}
	name = keyword(name)
	local full = name .. '|' .. keyword(words[1])
	local function isListed(word) return find(names, ' ' .. word .. ' ', 1, true) end
	if not (isListed(name) or isListed(full)) == allows then stop('c', full) end
	if name == 'sort' or name == 'sort_ro' then
		for i = 2, #words - 1 do
			local option, pattern = keyword(words[i]), tostring(words[i + 1])
			if (option == 'by' or option == 'get') and find(pattern, '*', 1, true) then
				if prefixes then stop('p', pattern) end
				if routes and (base == '' or sub(pattern, 1, #base) ~= base) then stop('k', pattern) end
			end
		end
	end
	if not routes and not prefixes then return end
	-- The last STORE counts, and COMMAND GETKEYS names the first.
	if name == 'georadius' or name == 'georadiusbymember' then
		local isKey
		for i = 5, #words do
			if isKey then admit(words[i]) end
			isKey = not isKey and (keyword(words[i]) == 'store' or keyword(words[i]) == 'storedist')
		end
	end
	local keys = real.pcall('COMMAND', 'GETKEYS', name, ...)
	if keys.err and not find(keys.err, 'no key arg') and not find(keys.err, 'Invalid') and not find(keys.err, 'must be strings') then stop('x', name) end
	for _, key in ipairs(keys) do admit(key) end
end

__keyway_check = function(...)
	if stopped then error({err = stopped}) end
	local name, key = ...
	local reading = reads[name]
	local count = reading or writes[name]
	if count == 1 then
		if not known[key] then admit(key) end
	elseif count and count > -2 then
		local words = {...}
		for i = 2, count < 0 and #words or count + 1 do admit(words[i]) end
	else
		inspect(...)
	end
	if not reading then wrote = 1 end
	return ...
end

-- A script that has run must not pass for one that is missing.
__keyway_finish = function(result)
	if stopped then return {err = stopped} end
	local failure = type(result) == 'table' and rawget(result, 'err')
	if type(failure) == 'string' and find(failure, 'NOSCRIPT', 1, true) then return {err = 'KEYWAY ' .. secret .. ' 1e' .. failure} end
	return result
end
