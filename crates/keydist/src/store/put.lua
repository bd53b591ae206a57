-- Files one record under the same rules as the embedded store, and announces it if it is new.
--
-- KEYS: the owner's list, the owner's hash, then a sorted set of owners for each name.
-- A label is an instance id and a batch id, 32 bytes each, then the expiry in decimal milliseconds.
-- The list has labels, oldest first, and the hash has the frame for each.
local list, hash = KEYS[1], KEYS[2]
local owner, label, frame, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local now, instance_quota, owner_quota = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])

local function expiry_of(other)
  return tonumber(string.sub(other, 65))
end

local function remove(other)
  redis.call('LREM', list, 1, other)
  redis.call('HDEL', hash, other)
end

local function keep_until_expiry(key)
  local lifetime = math.max(expiry_of(label) - now, 1)
  if redis.call('PTTL', key) < lifetime then
    redis.call('PEXPIRE', key, lifetime)
  end
end

local previous = redis.call('HGET', hash, label)
if previous == frame then
  return 0
end

-- The first write is one that a server at its memory limit refuses.
redis.call('HSET', hash, label, frame)
redis.call('LREM', list, 1, label)

local live, siblings = {}, {}
for _, other in ipairs(redis.call('LRANGE', list, 0, -1)) do
  if expiry_of(other) <= now then
    remove(other)
  else
    table.insert(live, other)
    if string.sub(other, 1, 32) == string.sub(label, 1, 32) then
      table.insert(siblings, other)
    end
  end
end
if #siblings >= instance_quota then
  remove(siblings[1])
elseif #live >= owner_quota then
  remove(live[1])
end

redis.call('RPUSH', list, label)
keep_until_expiry(list)
keep_until_expiry(hash)
for i = 3, #KEYS do
  redis.call('ZADD', KEYS[i], 'GT', string.sub(label, 65), owner)
  redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', ARGV[5])
  keep_until_expiry(KEYS[i])
end
redis.call('PUBLISH', channel, frame)
return 1
