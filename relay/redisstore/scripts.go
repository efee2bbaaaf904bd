package redisstore

import "github.com/redis/go-redis/v9"

// A stream's state is never written down, but follows from its keys: it is
// complete if it has as many events as its producer said at the end, running
// while its lease exists, and otherwise partial. So whatever Redis loses in a
// restart or an eviction makes a stream partial or gone, never shorter yet complete.
//
// Every script touches only the keys that it is given, and may run twice. An id can
// be chosen again, so each part records the token of the run that it belongs to.
//
// A full Redis refuses a script only at its first write, and only if that could
// take memory. So a script that must work then starts with DEL, ZREM or PEXPIRE.
//
// In a failover a call may reach a former master, which is by then a replica that
// is behind or empty. So no script says no without a write, even one that changes
// nothing: a replica refuses it, and the call is made again.

// runLua starts the scripts about one run. A script does its work on the parts whose
// keys it is given: all of them on one server, and one at a time in a Cluster.
// ARGV starts as redisDriver.step makes it, and the script's own arguments are in args.
const runLua = `
local call = redis.call
local parts, clock, publish, id, token, leaseTime, keepTime, fullTime = unpack(ARGV, 1, 8)
local argsStart = 9
local args = {unpack(ARGV, argsStart)}
local meta, events, lease, key, keyToken, owner, name, runs, leases, lastOpened, unfinished, undone
local at = 1
for part in string.gmatch(parts, '.') do
  if part == 's' then meta, events, lease = unpack(KEYS, at); at = at + 3 end
  if part == 'n' then name, runs, leases, lastOpened = unpack(KEYS, at); at = at + 4 end
  if part == 'k' then key, keyToken = unpack(KEYS, at); at = at + 2 end
  if part == 'o' then owner = KEYS[at]; at = at + 1 end
  if part == 'u' then unfinished = KEYS[at]; at = at + 1 end
  if part == 'x' then undone = KEYS[at]; at = at + 1 end
end

-- Some services forbid TIME in a script. The caller's clock then stands in.
local time
local function now()
  if not time then
    local t = redis.pcall('TIME')
    time = t.err and clock + 0 or t[1] * 1000 + math.floor(t[2] / 1000)
  end
  return time
end
-- A command takes text, and Redis is slow to make that of a number.
local function clockPlus(later) return string.format('%d', now() + later) end

-- This write only finds out a replica: a master that cannot write, for want of a disk, may still be read.
local function fromMaster(reply)
  local probe = redis.pcall('HDEL', KEYS[1], '')
  if type(probe) == 'table' and string.find(probe.err, 'READONLY') then return probe end
  return reply
end
`

// streamLua has what the scripts about a stream share.
const streamLua = runLua + `
-- leaseHolder returns the token of the run that holds the lease, or false.
local function leaseHolder()
  local holder = call('GET', lease)
  if holder and call('EXISTS', meta) == 1 then return holder end
  call('DEL', lease)
  return false
end
local function keepFor(time)
  call('PEXPIRE', meta, time)
  call('PEXPIRE', events, time)
end
-- position counts events, or the bytes of a stream that has all its chunks.
local function position()
  local count, m = call('XLEN', events), call('HMGET', meta, 'chunks', 'size')
  if not m[1] then return count end
  return m[1] + 0 == count and m[2] + 0 or 0
end
-- status returns false for a stream that is gone. It may be given the position.
local function status(count)
  local m, state = call('HMGET', meta, 'v', 'end', 'stopped', 'resumes'), 'partial'
  count = count or position()
  if tonumber(m[2]) == count then
    state = 'complete'
  elseif call('EXISTS', lease) == 1 then
    state = 'running'
  end
  if not m[1] or (state ~= 'running' and not m[3] and call('HEXISTS', meta, 'header') == 0) then return false end
  return {m[1], state, string.format('%d', count), m[3] or '', m[4] or '0'}
end
`

// nameLua keeps a name in three sorted sets. runs has all runs with the name, and name has
// those that no newer stream has replaced. leases says when each one's hold lapses: under
// its id, and again under its id and token.
const nameLua = `
local hold = id .. ' ' .. token
local function holdsName() return name and call('ZSCORE', leases, hold) end
local function newest(set) return call('ZRANGE', set, -1, -1, 'WITHSCORES') end
local function lapsed(run) return (call('ZSCORE', leases, run) or 0) + 0 <= now() end
local function runsNamed()
  local found = {}
  for _, run in ipairs(call('ZRANGE', runs, 0, -1)) do
    if not lapsed(run) then found[#found + 1] = run end
  end
  return found
end
-- It touches each set once: while a slot moves, a script may not touch a key that it has emptied.
local function leaveName(run, replacesOlder)
  local place = replacesOlder and call('ZSCORE', name, run)
  if place then call('ZREMRANGEBYSCORE', name, '-inf', place) else call('ZREM', name, run) end
  call('ZREM', runs, run)
  call('ZREM', leases, run, run .. ' ' .. token)
end
-- Only the newest run keeps name alive, so that it lapses if that run's producer dies.
local function keepName()
  call('PEXPIRE', runs, leaseTime)
  call('ZADD', leases, clockPlus(leaseTime), id, clockPlus(leaseTime), hold)
  call('PEXPIRE', leases, leaseTime)
  if newest(name)[1] == id then call('PEXPIRE', name, leaseTime) end
  if call('GET', lastOpened) == id then call('PEXPIRE', lastOpened, fullTime) end
end
local function takeName()
  if call('ZSCORE', leases, id) then -- an earlier run with this id has yet to release the name
    for _, other in ipairs(call('ZRANGE', leases, 0, -1)) do
      if string.sub(other, 1, #id + 1) == id .. ' ' then call('ZREM', leases, other) end
    end
  end
  for _, run in ipairs(call('ZRANGE', leases, 0, call('ZCOUNT', leases, '-inf', now()))) do
    if lapsed(run) then leaveName(run) end
  end
  for _, set in ipairs({name, runs}) do call('ZADD', set, (newest(set)[2] or 0) + 1, id) end
  keepName()
end
`

// roomLua finds the bytes that Redis has left before it refuses writes, and its
// limit. It returns nothing if Redis has no limit, evicts instead, or will not say.
const roomLua = `
local function room()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' or not string.find(info, 'maxmemory_policy:noeviction', 1, true) then return end
  local function field(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  local limit = field('maxmemory')
  if limit > 0 then return limit - field('used_memory') + field('mem_not_counted_for_evict'), limit end
end
`

// beginScript returns what is in the way, or 'ok', and 'roomy' if Redis is far from full.
// It writes nothing before it has found nothing in the way, so that a full Redis refuses it.
//
// args: whether it only looks, an id that the key may still have, whether the run is alone, the
// owner's limit, the memory kept from new streams or 0, the run's entry among the unfinished
// and how long those are kept, then fields and values.
var beginScript = redis.NewScript(streamLua + nameLua + roomLua + `
local onlyLook, freeHolder, alone, maxRunning, reserve, entry, entryTime = unpack(args)
if call('EXISTS', undone) == 1 then return {'undone'} end
local holder = key and call('GET', key)
if holder and holder ~= freeHolder and call('GET', keyToken) ~= token then return {'key', holder} end
if onlyLook == '1' then return {'ok'} end

local create = meta and call('EXISTS', meta, events) == 0
if meta and not create and call('GET', lease) ~= token then return fromMaster({'id'}) end
local named = holdsName()
if name and not named and alone == '1' and #runsNamed() > 0 then return fromMaster({'name'}) end
if owner and call('ZCOUNT', owner, clockPlus(1), '+inf') >= maxRunning + 0 and not call('ZSCORE', owner, token) then
  return fromMaster({'owner'})
end
local reply = {'ok'}
if create then
  if reserve ~= '0' then
    local left, limit = room()
    if left and left < math.min(limit / 4, reserve + 0) then return {'full'} end
    if not left or left > 2 * reserve then reply[2] = 'roomy' end
  end
  call('HSET', meta, 'token', token, 'read', clockPlus(0), unpack(args, 8))
  call('PEXPIRE', meta, fullTime)
  call('SET', lease, token, 'PX', leaseTime)
end
if key then
  call('SET', key, id, 'PX', fullTime)
  call('SET', keyToken, token, 'PX', fullTime)
end
if name and not named then takeName() end
if owner then
  call('ZADD', owner, clockPlus(leaseTime), token)
  call('ZREMRANGEBYSCORE', owner, '-inf', clockPlus(0))
  call('PEXPIRE', owner, leaseTime)
end
if unfinished then
  call('ZADD', unfinished, clockPlus(leaseTime), entry)
  call('PEXPIRE', unfinished, entryTime)
end
return reply
`)

// holderScript says what has become of the stream that a key or a name points to. It is 'live', has left
// its key 'free', is 'missing' (evicted, or its producer died before it was opened), or its id is 'reused'.
// args: the field of the key or the name, and its digest.
var holderScript = redis.NewScript(streamLua + `
local m = call('HMGET', meta, 'token', args[1], 'free')
if m[1] and m[2] ~= args[2] then return fromMaster({'reused'}) end
if m[3] then return {'free'} end
return fromMaster({status() and 'live' or 'missing'})
`)

// openScript lets a stopped run through a full Redis, so that it can end. args: the format and the header.
var openScript = redis.NewScript(streamLua + `
if meta then
  if leaseHolder() ~= token then return nil end
  if call('HEXISTS', meta, 'stopped') == 1 then keepFor(fullTime) end
  call('HSET', meta, 'v', args[1], 'header', args[2])
  call(publish, meta .. ':changed', '')
end
if name then call('SET', lastOpened, id, 'PX', fullTime) end
return {}
`)

// appendLua stores one addition, whose arguments start at ARGV[at]: the run's token,
// the readers' channel, whether they are sent the events, the number of those, how many
// come before them, and the events. It returns the number of processes that follow
// the stream, or -1 if it was refused; and where the next arguments start.
const appendLua = `
local call, format, concat, ARGV = redis.call, string.format, table.concat, ARGV
local function append(publish, events, lease, at)
  local adds, had = ARGV[at + 3] + 0, ARGV[at + 4] + 0
  local last, holder = at + 4 + adds, call('GET', lease)
  local count = holder == ARGV[at] and call('XLEN', events)
  if count == had then
    for n = 1, adds do call('XADD', events, format('0-%d', had + n), 'e', ARGV[at + 4 + n]) end
    return call(publish, ARGV[at + 1], ARGV[at + 2] == '1' and concat(ARGV, '\r', at + 4, last) or ''), last + 1
  end
  if count and count >= had + adds then return 0, last + 1 end
  if count or not holder then call('DEL', lease) end
  return -1, last + 1
end
`

// appendScript serves many streams at once. KEYS: the events and the lease of each.
// ARGV: the command to publish with, then each addition.
var appendScript = redis.NewScript(appendLua + `
local KEYS, reply, at = KEYS, {}, 2
for i = 1, #KEYS / 2 do reply[i], at = append(ARGV[1], KEYS[2 * i - 1], KEYS[2 * i], at) end
return reply
`)

// appendAnyLua stores an addition of either format, and returns what appendLua does. ARGV[at]
// is the position that it ends at if that counts bytes, or else 0. The addition follows.
const appendAnyLua = appendLua + `
local function appendAny(at)
  if ARGV[at] == '0' then return (append(publish, events, lease, at + 1)) end
  if leaseHolder() ~= token then return -1 end
  local size = position()
  if size >= ARGV[at] + 0 then return 0 end
  if size ~= ARGV[at + 5] + 0 then
    call('DEL', lease)
    return -1
  end
  for i = at + 6, #ARGV do
    size = size + #ARGV[i]
    call('XADD', events, format('0-%d', size), 'e', ARGV[i])
  end
  call('HSET', meta, 'chunks', call('XLEN', events), 'size', ARGV[at])
  return call(publish, ARGV[at + 2], '')
end
`

// appendOneScript is for an addition that needs more, and replies as appendScript does, or -2 if there is no room.
// args: whether it goes through a full Redis, the bytes that Redis must have left or 0, then what appendAnyLua takes.
var appendOneScript = redis.NewScript(streamLua + roomLua + appendAnyLua + `
local left = args[2] ~= '0' and room()
if left and left < args[2] + 0 then return {-2} end
if args[1] == '1' and leaseHolder() == token then keepFor(fullTime) end
local followers = appendAny(argsStart + 2)
if followers >= 0 then keepFor(fullTime) end
return {followers}
`)

// renewScript returns whether the run may go on, whether it was stopped, and the milliseconds since a reader
// was seen. args: the position that Redis has acknowledged, the run's entry among the unfinished, and how long those are kept.
var renewScript = redis.NewScript(streamLua + nameLua + `
local reply = {'', '', '0'}
if meta then
  local m, holder = call('HMGET', meta, 'token', 'stopped', 'read'), leaseHolder()
  if m[1] == token then reply[2] = m[2] or '' end
  if holder ~= token then return reply end
  call('PEXPIRE', lease, leaseTime)
  if position() < args[1] + 0 then return reply end
  keepFor(fullTime)
  reply[1], reply[3] = '1', string.format('%d', now() - m[3])
end
if key and call('GET', keyToken) == token then
  call('PEXPIRE', key, fullTime)
  call('PEXPIRE', keyToken, fullTime)
end
if holdsName() then keepName() end
if owner then
  call('PEXPIRE', owner, leaseTime)
  call('ZADD', owner, 'XX', clockPlus(leaseTime), token)
end
if unfinished then
  call('PEXPIRE', unfinished, args[3])
  call('ZADD', unfinished, 'XX', clockPlus(leaseTime), args[2])
end
return reply
`)

// finishScript returns the status. args: whether the run was opened, is complete, and was stopped; whether
// another part may still point to its stream; its position, its trailer, its entry among the unfinished, and
// how long it is remembered as undone; then what appendAnyLua takes, if there is a last addition.
var finishScript = redis.NewScript(streamLua + nameLua + appendAnyLua + `
local opened, complete, stopped, pointedTo = args[1] == '1', args[2] == '1', args[3] == '1', args[4] == '1'
if undone then
  call('DEL', undone)
  call('SET', undone, '', 'PX', args[8])
end
if owner then call('ZREM', owner, token) end
if unfinished then call('ZREM', unfinished, args[7]) end
if holdsName() then leaveName(id) end
if key and call('GET', keyToken) == token then
  if call('GET', key) == id then call('PEXPIRE', key, opened and keepTime or 0) end
  call('DEL', keyToken)
end
if not meta then return fromMaster({}) end

local m = call('HMGET', meta, 'token', 'stopped')
if m[1] ~= token then return fromMaster(false) end
if args[9] then
  if not owner then call('PEXPIRE', lease, leaseTime) end -- a first write that a full Redis allows
  appendAny(argsStart + 8)
end
local held, count = call('DEL', lease) == 1, position()
if held and count == args[5] + 0 then
  if complete then call('HSET', meta, 'end', args[5]) end
  if args[6] ~= '' then call('HSET', meta, 'trailer', args[6]) end
end
if stopped then call('HSET', meta, 'stopped', 1) end
if not opened then call('HSET', meta, 'free', 1) end
if pointedTo then call('HSET', meta, 'finished', 1) end
keepFor((opened or stopped or m[2] or pointedTo) and keepTime or 0)
call(publish, meta .. ':changed', '')
return status(count)
`)

// releaseScript takes a run out of a name. args: whether it was opened, and so has replaced the older runs.
var releaseScript = redis.NewScript(runLua + nameLua + `
if not holdsName() then return fromMaster({}) end
leaveName(id, args[1] == '1')
if call('GET', lastOpened) == id then call('PEXPIRE', lastOpened, keepTime) end
return {}
`)

// stopScript says no unless the run was running. args: its owner, and the time that a run with grace has to end.
var stopScript = redis.NewScript(streamLua + `
if not leaseHolder() then return nil end
local m = call('HMGET', meta, 'token', 'owner', 'grace', 'stopped')
if (m[1] or '') ~= token or (token == '' and m[2] ~= args[1]) then return fromMaster(false) end
if m[4] then return fromMaster({}) end
if m[3] then call('PEXPIRE', lease, args[2]) else call('DEL', lease) end
call('HSET', meta, 'stopped', 1)
call(publish, meta .. ':changed', '')
call(publish, meta .. ':stop', '')
return {}
`)

// overdueScript returns the entries of unfinished runs whose lease should have ended. args: how long ago, and the most to return.
var overdueScript = redis.NewScript(runLua + `
local count = math.min(call('ZCOUNT', unfinished, '-inf', now() - args[1]), args[2] + 0)
return count > 0 and call('ZRANGE', unfinished, 0, count - 1) or {}
`)

// fateScript says whether such a run is 'running', 'finished' or 'lost'.
var fateScript = redis.NewScript(streamLua + `
local m = call('HMGET', meta, 'token', 'finished', 'end')
if m[1] == token and (m[2] or m[3]) then return {'finished'} end
return fromMaster({leaseHolder() == token and 'running' or 'lost'})
`)

// claimScript says no unless it has taken an entry out of the unfinished. args: the entry.
var claimScript = redis.NewScript(runLua + `
return call('ZREM', unfinished, args[1]) == 1 and {}
`)

// readScript returns the status; the owner, request, bare, header, trailer and token; the size
// of an entry that is too large; and then the id and data of entries. It takes those in steps,
// by the largest so far, since XRANGE has no limit in bytes. args: whether to return the header,
// note a reader and count a resume; the position to start after; the most entries and bytes to return.
// The token is that of a producer to wake.
var readScript = redis.NewScript(streamLua + `
local reply = fromMaster(status())
if not reply or reply.err then return reply end
if reply[2] == 'running' then -- readers are served even if nothing can be written
  if args[2] == '1' then redis.pcall('HSET', meta, 'read', now()) end
  if args[3] == '1' then redis.pcall('HSET', meta, 'resumes', reply[5] + 1) end
  if token ~= '' and call('GET', lease) == token then redis.pcall(publish, meta .. ':stop', '') end
end
local at, wanted, left, count = args[4] + 0, args[5] + 0, args[6] + 0, reply[3] + 0
local m = call('HMGET', meta, 'owner', 'request', 'bare', 'header', 'trailer', 'token')
if m[4] and args[1] ~= '1' then m[4] = '1' end
if left == 0 then m[5] = false end
for i = 1, 6 do reply[5 + i] = m[i] or '' end
reply[12] = '0'

local step, largest = 1, 1
while at < count and wanted > 0 and left > 0 do
  local entries = call('XRANGE', events, string.format('0-%d', at + 1), '+', 'COUNT', step)
  if #entries == 0 then break end
  for _, entry in ipairs(entries) do
    local data = entry[2][2]
    if #data > left then
      if #reply == 12 then reply[12] = tostring(#data) end
      return reply
    end
    reply[#reply + 1] = entry[1]
    reply[#reply + 1] = data
    left = left - #data
    largest = math.max(largest, #data)
  end
  at, wanted = string.sub(entries[#entries][1], 3) + 0, wanted - #entries
  step = math.min(math.ceil(left / largest), 8 * step, wanted)
end
return reply
`)

// findScript returns the id that a key or a name points to. args: whether to return all runs of the name, or the last opened.
var findScript = redis.NewScript(runLua + nameLua + `
if key or args[2] == '1' then return fromMaster({call('GET', key or lastOpened) or nil}) end
return fromMaster(args[1] == '1' and runsNamed() or {newest(name)[1]})
`)
