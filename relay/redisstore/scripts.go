package redisstore

import "github.com/redis/go-redis/v9"

// A stream's state is never written down, but follows from its keys: it is
// complete if it has as many events as its producer said at the end, running
// while its lease exists, and otherwise partial. So whatever Redis loses in a
// restart or an eviction makes a stream partial or gone, never shorter yet complete.
//
// Every script may be sent twice, as go-redis retries when an answer is lost.

// streamLua starts the scripts about one stream.
const streamLua = `
local meta, events, lease = KEYS[1], KEYS[2], KEYS[3]
local function now()
  local t = redis.call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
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

var describeScript = redis.NewScript(streamLua + `
local reply = status()
if not reply then return nil end
for _, value in ipairs(redis.call('HMGET', meta, 'owner', 'request', 'header', 'bare')) do
  reply[#reply + 1] = value or ''
end
return reply
`)

// readScript notes a reader.
var readScript = redis.NewScript(streamLua + `
local reply = status()
if not reply then return nil end
if reply[2] == 'running' then
  redis.pcall('HSET', meta, 'read', now()) -- a full Redis must still serve readers
end
return reply
`)

// ARGV: the channels of the readers and of the producer.
var stopScript = redis.NewScript(streamLua + `
if redis.call('EXISTS', lease, meta) == 2 then
  if redis.call('HEXISTS', meta, 'grace') == 0 then redis.call('DEL', lease) end
  redis.call('HSET', meta, 'stopped', 1)
  redis.call('PUBLISH', ARGV[1], '')
  redis.call('PUBLISH', ARGV[2], '')
end
return 1
`)

// producerLua starts the scripts of a stream's producer. Their own arguments start at ARGV[5].
const producerLua = streamLua + `
local owner, key = KEYS[4], KEYS[5]
local id, changed, leaseTime, keepTime = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local function leased() return redis.call('EXISTS', lease, meta) == 2 end
local function holdsKey() return key and redis.call('GET', key) == id end
local function keepFor(time)
  redis.call('PEXPIRE', meta, time)
  redis.call('PEXPIRE', events, time)
  if holdsKey() then redis.call('PEXPIRE', key, time) end
end
local function renew()
  redis.call('PEXPIRE', lease, leaseTime)
  redis.call('ZADD', owner, now() + leaseTime, id)
  redis.call('PEXPIRE', owner, leaseTime)
  keepFor(leaseTime + keepTime)
end
`

// It returns the id of the stream that has the key: this one, if it has begun.
// ARGV: the prefix of streams, the format, the owner, the request, the owner's limit.
var beginScript = redis.NewScript(producerLua + `
local holder = key and redis.call('GET', key)
if holder and (redis.call('EXISTS', ARGV[5] .. holder .. ':lease') == 1
    or redis.call('HEXISTS', ARGV[5] .. holder, 'header') == 1) then
  return holder
end
if not redis.call('ZSCORE', owner, id) and redis.call('ZCOUNT', owner, now(), '+inf') >= tonumber(ARGV[9]) then
  return nil
end
redis.call('HSET', meta, 'v', ARGV[6], 'owner', ARGV[7], 'request', ARGV[8], 'read', now())
if ARGV[10] == '1' then redis.call('HSET', meta, 'bare', 1) end
if ARGV[11] == '1' then redis.call('HSET', meta, 'grace', 1) end
redis.call('SET', lease, '')
if key then redis.call('SET', key, id) end
redis.call('ZREMRANGEBYSCORE', owner, '-inf', now())
renew()
return id
`)

// ARGV: the header.
var openScript = redis.NewScript(producerLua + `
if not leased() then return nil end
redis.call('HSET', meta, 'header', ARGV[5])
redis.call('PUBLISH', changed, '')
return 1
`)

// It returns the milliseconds since a reader was seen. ARGV: the number of events.
var renewScript = redis.NewScript(producerLua + `
if not leased() or redis.call('XLEN', events) < tonumber(ARGV[5]) then return nil end
renew()
return now() - redis.call('HGET', meta, 'read')
`)

// ARGV: the number of events, or -1 for a partial stream.
var finishScript = redis.NewScript(producerLua + `
local count, held = redis.call('XLEN', events), leased()
redis.call('DEL', lease)
redis.call('ZREM', owner, id)
if redis.call('HEXISTS', meta, 'header') == 0 then
  if holdsKey() then redis.call('DEL', key) end
  redis.call('DEL', meta, events)
else
  if held and count == tonumber(ARGV[5]) then redis.call('HSET', meta, 'end', count) end
  keepFor(keepTime)
end
redis.call('PUBLISH', changed, '')
return held and 1 or nil
`)

// nameScript sets a name's time to live, if the run still has it. ARGV: the id, the time.
var nameScript = redis.NewScript(`
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1
`)

// appendScript serves many streams at once, and returns 1 or 0 for each.
// KEYS, for each: its events and its lease. ARGV, for each: its channel, its
// time to live, its number of events so far, the number of new ones, and those.
var appendScript = redis.NewScript(`
local reply, at = {}, 1
for i = 1, #KEYS / 2 do
  local events, lease = KEYS[2 * i - 1], KEYS[2 * i]
  local had, adds = tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
  local count = redis.call('EXISTS', lease) == 1 and redis.call('XLEN', events)
  if count == had then
    for n = 1, adds do
      redis.call('XADD', events, string.format('0-%d', had + n), 'e', ARGV[at + 3 + n])
    end
    if had == 0 then redis.call('PEXPIRE', events, ARGV[at + 1]) end
    redis.call('PUBLISH', ARGV[at], '')
  end
  reply[i] = (count == had or count == had + adds) and 1 or 0
  at = at + 4 + adds
end
return reply
`)
