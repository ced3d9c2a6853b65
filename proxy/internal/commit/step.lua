-- Runs some commands for a script that a proxy evaluates, and returns their replies as one string of RESP.
-- Given a field, it stores an entry of the script's log there in the same step, with those replies at its end.
local options, first, database, margin, field, entry, fresh = unpack(ARGV, 1, 7)
local call, hash, at = redis.call, KEYS[1], 8 + fresh

-- A fresh key that is about to expire is waited for. OBJECT comes first, since it reports no miss.
for i = 8, at - 1 do
	local left = call('OBJECT', 'ENCODING', ARGV[i]) and call('PTTL', ARGV[i]) or -1
	if left >= 0 and left < tonumber(margin) then return left end
end

local function enter(number)
	if first ~= database then call('SELECT', number) end
end

-- A script that has written may go on writing on a full server. Option d says that the proxy's has.
local isDirty, hidden = false, nil
local function beDirty()
	if not isDirty then call('HDEL', hash, '') end
	isDirty = true
end

if field ~= '' and not redis.acl_check_cmd('HSET', hash, field, '') then
	return redis.error_reply('NOPERM shard_user may not write ' .. hash)
end
if options:find('d') and field ~= '' then beDirty() end
if options:find('h') then
	enter(first)
	hidden = call('HGETALL', hash)
	call('DEL', hash)
	enter(database)
end

local out, isRESP3 = {}, options:find('3')
local function line(kind, text) out[#out + 1] = kind .. text .. '\r\n' end
local function put(value)
	local kind = type(value)
	if kind == 'string' then
		line('$', #value)
		line('', value)
	elseif kind == 'number' then
		line(':', value >= 2 ^ 63 and '9223372036854775807' or string.format('%.0f', value))
	elseif kind == 'nil' then line('_', '')
	elseif kind == 'boolean' and isRESP3 then line('#', value and 't' or 'f')
	elseif kind == 'boolean' then line('$', -1)
	elseif value.ok then line('+', value.ok)
	elseif value.err then line('-', (value.err:gsub('[\r\n]', ' ')))
	elseif value.double then line(',', string.format('%.17g', value.double))
	elseif value.big_number then line('(', value.big_number)
	elseif value.verbatim_string then
		line('=', #value.verbatim_string.string + 4)
		line(value.verbatim_string.format .. ':', value.verbatim_string.string)
	elseif value.map or value.set then
		local count = 0
		for _ in pairs(value.map or value.set) do count = count + 1 end
		line(value.map and '%' or '~', count)
		for key, each in pairs(value.map or value.set) do
			put(key)
			if value.map then put(each) end
		end
	else
		local count = isRESP3 and table.maxn(value) or #value
		line('*', count)
		for i = 1, count do put(value[i]) end
	end
end

local function run(from, to) return redis.pcall(unpack(ARGV, from, to)) end
local count = 0
if isRESP3 then redis.setresp(3) end
while at <= #ARGV do
	local last = at + ARGV[at]
	local ran, result = pcall(run, at + 1, last)
	if not ran then result = {err = 'ERR ' .. tostring(result)} end
	if isRESP3 and ARGV[at + 1]:upper() == 'MGET' and not result.err then -- Its last nulls are needed to merge it.
		line('*', last - at - 1)
		for i = 1, last - at - 1 do put(result[i]) end
	else
		put(result)
	end
	at, count = last + 1, count + 1
end
local replies = '*' .. count .. '\r\n' .. table.concat(out)

if hidden or field ~= '' then
	enter(first)
	beDirty()
	for i = 1, #(hidden or {}), 2 do call('HSET', hash, hidden[i], hidden[i + 1]) end
	if field ~= '' then call('HSET', hash, field, entry .. replies) end
end
return replies
