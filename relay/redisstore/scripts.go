package redisstore

import "github.com/redis/go-redis/v9"

// A stream's state is never written down, but follows from its keys: it is
// complete if it has as many events as its producer said at the end, running
// while its lease exists, and otherwise partial. So whatever Redis loses in a
// restart or an eviction makes a stream partial or gone, never shorter yet complete.
//
// Every script touches only the keys that it is given, and may run twice, since a
// call is made again when its answer is lost. Each returns an array, or nil for no.
//
// A full Redis refuses a script only at its first write, and only if that could
// take memory. So a script that must work then starts with DEL or PEXPIRE.
//
// In a failover a call may reach a former master, which is by then a replica that
// is behind or empty. So no script says no without a write, even one that changes
// nothing: a replica refuses it, and the call is made again.

const clockLua = `
local function now()
  local t = redis.call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
end
`

// streamLua starts the scripts about one stream. KEYS: those of streamNames.keys.
const streamLua = clockLua + `
local meta, events, lease = KEYS[1], KEYS[2], KEYS[3]
local function leased()
  if redis.call('EXISTS', lease, meta) == 2 then return true end
  redis.call('DEL', lease)
  return false
end
local function keepFor(time)
  redis.call('PEXPIRE', meta, time)
  redis.call('PEXPIRE', events, time)
end
local function status()
  local m = redis.call('HMGET', meta, 'v', 'end', 'header', 'stopped')
  local count, state = redis.call('XLEN', events), 'partial'
  if tonumber(m[2]) == count then
    state = 'complete'
  elseif redis.call('EXISTS', lease) == 1 then
    state = 'running'
  end
  if not m[1] or (state ~= 'running' and not m[3]) then return nil end
  return {m[1], state, tostring(count), m[4] or ''}
end
`

// readerLua starts the scripts that answer readers. Their write only finds out a
// replica: a master that cannot write, for want of a disk or of replicas, may still be read.
const readerLua = streamLua + `
local probe = redis.pcall('HDEL', meta, '')
if type(probe) == 'table' and string.find(probe.err, 'READONLY') then return probe end
local reply = status()
`

// describeScript returns the status, then the owner, request, header and bare fields.
var describeScript = redis.NewScript(readerLua + `
if not reply then return nil end
for _, value in ipairs(redis.call('HMGET', meta, 'owner', 'request', 'header', 'bare')) do
  reply[#reply + 1] = value or ''
end
return reply
`)

// readScript notes a reader, and returns the status and then a page of events. It
// takes them in steps, by the largest so far, since XRANGE has no limit in bytes.
// ARGV: the number of events to skip, and the most events and bytes to return.
var readScript = redis.NewScript(readerLua + `
if not reply then return nil end
reply[5] = redis.call('HMGET', meta, 'trailer')[1] or ''
if reply[2] == 'running' then
  redis.pcall('HSET', meta, 'read', now()) -- readers are served even if nothing can be written
end
local first, room = ARGV[1] + 1, tonumber(ARGV[3])
local last = math.min(tonumber(reply[3]), ARGV[1] + ARGV[2])
local number, step, largest = first, 1, 1
while number <= last do
  local entries = redis.call('XRANGE', events, string.format('0-%d', number), '+', 'COUNT', step)
  if #entries == 0 then break end
  for _, entry in ipairs(entries) do
    local event = entry[2][2]
    if #event > room and number > first then return reply end
    reply[#reply + 1] = event
    room = room - #event
    largest = math.max(largest, #event)
    number = number + 1
  end
  if room <= 0 then break end
  step = math.min(math.ceil(room / largest), 8 * step, last - number + 1)
end
return reply
`)

var resumeScript = redis.NewScript(streamLua + `
if leased() then redis.call('HSET', meta, 'resumes', (redis.call('HMGET', meta, 'resumes')[1] or 0) + 1) end
return {}
`)

// holderScript says whether the stream that a key points to is 'live', has left the
// key 'free', or is 'missing': evicted, or its producer died before it was opened.
var holderScript = redis.NewScript(readerLua + `
if reply then return {'live'} end
return {redis.call('HEXISTS', meta, 'free') == 1 and 'free' or 'missing'}
`)

// stopScript says no unless the stream was running. The producer's message is
// empty if its lease is gone. ARGV: the command to publish with, and the channels
// of the readers and of the producer.
var stopScript = redis.NewScript(streamLua + `
if not leased() then return nil end
local message = ''
if redis.call('HEXISTS', meta, 'grace') == 1 then
  message = '` + graceMessage + `'
else
  redis.call('DEL', lease)
end
redis.call('HSET', meta, 'stopped', 1)
redis.call(ARGV[1], ARGV[2], '')
redis.call(ARGV[1], ARGV[3], message)
return {message}
`)

// graceMessage tells a producer that it was stopped, and may still write.
const graceMessage = "grace"

// roomLua finds the bytes that Redis has left before it refuses writes, and its
// limit. Both are nil if it has no limit, evicts instead, or will not say.
const roomLua = `
local room, limit
local info = redis.pcall('INFO', 'memory')
if type(info) == 'string' and string.find(info, 'maxmemory_policy:noeviction', 1, true) then
  local function field(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  if field('maxmemory') > 0 then
    limit = field('maxmemory')
    room = limit - field('used_memory') + field('mem_not_counted_for_evict')
  end
end
`

// roomScript says no if Redis has less than ARGV[1] bytes left. Its key picks the shard.
var roomScript = redis.NewScript(roomLua + `
if room and room < tonumber(ARGV[1]) then return nil end
return {}
`)

// createScript says no if Redis is down to its last quarter, or to the reserve if
// that is less. ARGV: the lease, the time to live, the reserve, then fields and values.
var createScript = redis.NewScript(streamLua + roomLua + `
if redis.call('EXISTS', meta) == 1 then return {} end
if room and room < math.min(limit / 4, tonumber(ARGV[3])) then return nil end
redis.call('HSET', meta, 'read', now(), unpack(ARGV, 4))
redis.call('SET', lease, '', 'PX', ARGV[1])
keepFor(ARGV[2])
return {}
`)

// ARGV: the command to publish with, the readers' channel, the header.
var openScript = redis.NewScript(streamLua + `
if not leased() then return nil end
redis.call('HSET', meta, 'header', ARGV[3])
redis.call(ARGV[1], ARGV[2], '')
return {}
`)

// renewScript returns whether the run may go on, whether it was stopped, and the
// milliseconds since a reader was seen. ARGV: the lease, the time to live, and the
// number of events that Redis has acknowledged.
var renewScript = redis.NewScript(streamLua + `
local m = redis.call('HMGET', meta, 'stopped', 'read')
redis.call('PEXPIRE', lease, ARGV[1])
if not leased() or redis.call('XLEN', events) < tonumber(ARGV[3]) then return {'', m[1] or '', '0'} end
keepFor(ARGV[2])
return {'1', m[1] or '', string.format('%d', now() - m[2])}
`)

// finishScript returns the status. ARGV: the command to publish with, the readers'
// channel, the time to live or 0 to delete the stream, the number of events or -1
// for a partial stream, whether the producer knows of a stop, and whether it frees its key.
var finishScript = redis.NewScript(streamLua + `
local held = leased()
redis.call('DEL', lease)
if held and redis.call('XLEN', events) == tonumber(ARGV[4]) then redis.call('HSET', meta, 'end', ARGV[4]) end
if held and ARGV[7] and ARGV[7] ~= '' then redis.call('HSET', meta, 'trailer', ARGV[7]) end
if redis.call('EXISTS', meta) == 1 then
  if ARGV[5] == '1' then redis.call('HSET', meta, 'stopped', 1) end
  if ARGV[6] == '1' then redis.call('HSET', meta, 'free', 1) end
end
keepFor(ARGV[3])
redis.call(ARGV[1], ARGV[2], '')
local reply = status()
if reply then reply[5] = redis.call('HMGET', meta, 'resumes')[1] or '0' end
return reply
`)

// appendScript serves many streams at once. For each it returns the number of
// processes that follow it, or -1 if it was refused.
//
// KEYS: the events of each stream, then the lease of each. ARGV: the command to
// publish with; then for each stream its readers' channel, its time to live, whether
// readers are sent the events, their number, how many come before them, and those.
var appendScript = redis.NewScript(`
local call, format, KEYS, ARGV = redis.call, string.format, KEYS, ARGV
local streams, reply, at = #KEYS / 2, {}, 2
local allLeased = call('EXISTS', unpack(KEYS, streams + 1)) == streams
for i = 1, streams do
  local events, adds, had = KEYS[i], ARGV[at + 3] + 0, ARGV[at + 4] + 0
  local count = (allLeased or call('EXISTS', KEYS[streams + i]) == 1) and call('XLEN', events)
  if count == had then
    for n = 1, adds do call('XADD', events, format('0-%d', had + n), 'e', ARGV[at + 4 + n]) end
    if had == 0 then call('PEXPIRE', events, ARGV[at + 1]) end
    reply[i] = call(ARGV[1], ARGV[at], ARGV[at + 2] == '1' and table.concat(ARGV, '\r', at + 4, at + 4 + adds) or '')
  elseif count == had + adds then
    reply[i] = 0
  else
    if not count or count < had then call('DEL', KEYS[streams + i]) end
    reply[i] = -1
  end
  at = at + 5 + adds
end
return reply
`)

// The scripts below are each about one key outside a stream. ARGV, if any, starts
// with the stream's id and a time to live.

// keyLua finds the id that an idempotency key has.
const keyLua = `
local holder = redis.call('GET', KEYS[1])
if not holder then redis.call('DEL', KEYS[1]) end
`

var findKeyScript = redis.NewScript(keyLua + `
return holder and {holder}
`)

// takeKeyScript returns the id that the key then has. ARGV[3]: a holder to replace.
var takeKeyScript = redis.NewScript(`
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[3] then return {holder} end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return {ARGV[1]}
`)

// keepKeyScript deletes the key if its time to live is 0.
var keepKeyScript = redis.NewScript(keyLua + `
if holder == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return {}
`)

// takeSlotScript counts a run against its owner's limit, which is ARGV[3].
var takeSlotScript = redis.NewScript(clockLua + `
local owner = KEYS[1]
redis.call('ZREMRANGEBYSCORE', owner, '-inf', now())
if not redis.call('ZSCORE', owner, ARGV[1]) and redis.call('ZCOUNT', owner, '-inf', '+inf') >= tonumber(ARGV[3]) then
  return nil
end
redis.call('ZADD', owner, now() + ARGV[2], ARGV[1])
redis.call('PEXPIRE', owner, ARGV[2])
return {}
`)

var keepSlotScript = redis.NewScript(clockLua + `
redis.call('PEXPIRE', KEYS[1], ARGV[2])
redis.call('ZADD', KEYS[1], 'XX', now() + ARGV[2], ARGV[1])
return {}
`)

// leaveScript takes a run out of an owner's or a name's runs.
var leaveScript = redis.NewScript(`
redis.call('ZREM', KEYS[1], ARGV[1])
return {}
`)

// A name is a sorted set of runs, and points to the last.
const nameLua = `
local newest = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')
if not newest[1] then redis.call('DEL', KEYS[1]) end
`

var findNameScript = redis.NewScript(nameLua + `
return newest[1] and newest or nil
`)

var runsNamedScript = redis.NewScript(nameLua + `
return redis.call('ZRANGE', KEYS[1], 0, -1)
`)

var takeNameScript = redis.NewScript(nameLua + `
redis.call('ZADD', KEYS[1], 'NX', (newest[2] or 0) + 1, ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {}
`)

// Only the newest run keeps a name alive, so that it lapses if that run's producer dies.
var keepNameScript = redis.NewScript(nameLua + `
if newest[1] == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return {}
`)

// releaseNameScript takes a run out of a name, and with it the runs that it replaced.
var releaseNameScript = redis.NewScript(`
local place = redis.call('ZSCORE', KEYS[1], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', place or 0)
return {}
`)
