-- Takes partitions' absolute counts into each funnel's hash, and derives the public keys from them.
--
-- KEYS[i] is a funnel's hash and ARGV[i + 1] its change; ARGV[1] is what the changes share. The hash holds
--   meta                the version counted, its days, and each partition's owner
--   <day>:<partition>   entries and users of each step, as a JSON list
--   <day>               their sum over the partitions
--
-- Returns whether counts that a change builds on were lost. Where a script may touch only the keys that it declares, it
-- also returns the writes that the caller is to make: key, value (nil to delete) and a stamp that orders them.

local shared = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = tonumber(clock[1])
-- How long a removed day or funnel is remembered, for a writer that crashed or lags.
local REMEMBER_SECONDS = 86400

local lost, writes = 0, {}

local function put(funnel, key, value)
  if shared.declared_keys_only then
    writes[#writes + 1] = { key, value, funnel.meta.stamp }
  elseif value then
    local sets = funnel.sets
    sets[#sets + 1] = key
    -- Redis 7.2.0 to 7.2.4 would write 100000000 as 1e+8.
    sets[#sets + 1] = type(value) == 'number' and value >= 1e8 and string.format('%.0f', value) or value
  else
    redis.call('DEL', key)
  end
end

local function flush(funnel)
  if #funnel.sets > 0 then
    redis.call('MSET', unpack(funnel.sets))
    funnel.sets = {}
  end
end

-- Writes those of a day's keys in which `total` differs from `before`; all of them if there is no `before`.
local function show(funnel, day, total, before)
  for i = 1, 2 * funnel.meta.most_steps do
    if not before or before[i] ~= total[i] then
      local step = funnel.change.name .. ':step:' .. math.floor((i - 1) / 2) .. ':date:' .. day
      put(funnel, i % 2 == 1 and step or step .. ':users', total[i] or false)
    end
  end
  flush(funnel)
end

local function show_all(funnel)
  local meta = funnel.meta
  for day in pairs(meta.days) do
    -- A sum that lacks a partition is a wrong number, so it is not shown.
    show(funnel, day, meta.from and cjson.decode(redis.call('HGET', funnel.key, day)) or {})
  end
  for day, since in pairs(meta.removed) do
    if not meta.days[day] then
      show(funnel, day, {})
    end
    if now - since > REMEMBER_SECONDS then
      meta.removed[day], funnel.dirty = nil, true
    end
  end
end

local function remove_day(funnel, day)
  local fields = { day }
  for partition in pairs(funnel.meta.owners) do
    fields[#fields + 1] = day .. ':' .. partition
  end
  for i = 1, #fields, 1000 do
    redis.call('HDEL', funnel.key, unpack(fields, i, math.min(i + 999, #fields)))
  end
  funnel.meta.days[day], funnel.meta.removed[day], funnel.dirty = nil, now, true
  show(funnel, day, {})
end

-- Makes the hash count the change's version. False if it counts a later one.
local function agree_on_version(funnel)
  local meta, change = funnel.meta, funnel.change
  if meta.generation ~= shared.generation or (meta.version ~= change.version and change.revision > meta.revision) then
    for day in pairs(meta.days) do
      remove_day(funnel, day)
    end
    meta.generation, meta.version, meta.revision = shared.generation, change.version, change.revision
    meta.owners, meta.floor, meta.most_steps = {}, 0, math.max(meta.most_steps, change.steps)
    funnel.dirty, funnel.show_all = true, true
  elseif meta.version ~= change.version then
    return false
  elseif change.revision > meta.revision then
    meta.revision, funnel.dirty = change.revision, true
  end
  return true
end

-- The partitions whose counts are taken: not those of an earlier owner, nor a request that was overtaken.
local function accepted_partitions(funnel)
  local owners, accepted = funnel.meta.owners, {}
  for _, partition in ipairs(funnel.change.partitions) do
    local epoch, owner, since = shared.epochs[partition], owners[partition], funnel.change.replace[partition]
    local stale = owner and (owner.epoch > epoch or (owner.epoch == epoch and owner.round > shared.round))
    if since and not stale then
      owners[partition] = { epoch = epoch, round = shared.round, since = since }
      accepted[partition], funnel.dirty, funnel.show_all = true, true, true
    elseif not owner or owner.epoch < epoch then
      lost = 1
    else
      accepted[partition] = not stale
    end
  end
  return accepted
end

-- The first whole day, or false while some partition has not reported.
local function complete_from(meta)
  local from, reported = meta.floor, 0
  for _, owner in pairs(meta.owners) do
    from, reported = math.max(from, owner.since), reported + 1
  end
  return reported == shared.partitions and string.format('%08d', from > 0 and from or 19700101)
end

local function add(total, text, sign)
  if text and text ~= '' then
    for i, count in ipairs(cjson.decode(text)) do
      total[i] = total[i] + sign * count
    end
  end
end

local function merge_day(funnel, day, counts, accepted)
  local fields, texts = { day }, { false }
  for partition, text in pairs(counts) do
    if accepted[partition] then
      fields[#fields + 1], texts[#texts + 1] = day .. ':' .. partition, text
    end
  end
  local held = redis.call('HMGET', funnel.key, unpack(fields))
  local before, total, changed = held[1] and cjson.decode(held[1]) or {}, {}, {}
  for i = 1, 2 * funnel.change.steps do
    total[i] = before[i] or 0
  end
  for i = 2, #fields do
    if texts[i] ~= (held[i] or '') then
      -- Absolute values, not increments: a retry after a lost reply must not count twice.
      add(total, held[i], -1)
      add(total, texts[i], 1)
      changed[#changed + 1] = fields[i]
      changed[#changed + 1] = texts[i]
    end
  end
  if #changed > 0 then
    redis.call('HSET', funnel.key, day, cjson.encode(total), unpack(changed))
    if not funnel.meta.days[day] then
      funnel.meta.days[day], funnel.dirty = 1, true
    end
    if funnel.meta.from and not funnel.show_all then
      show(funnel, day, total, before)
    end
  end
end

local function apply(key, change)
  local stored = redis.call('HGET', key, 'meta')
  local meta = stored and cjson.decode(stored) or { days = {}, removed = {}, owners = {}, most_steps = 0 }
  local funnel = { key = key, meta = meta, change = change, sets = {}, show_all = change.show_all }
  if shared.declared_keys_only then
    local stamp = math.max(now * 1e6 + clock[2], (meta.stamp or 0) + 1)
    meta.stamp, funnel.dirty = string.format('%.0f', stamp), true
  end
  local version_before = meta.version
  if not agree_on_version(funnel) then
    return
  end
  -- A funnel is indexed together with its keys, so that no wipe in between leaves keys that nobody would find.
  if not shared.declared_keys_only and change.steps == 0 then
    redis.call('ZREM', shared.funnel_index, change.name)
  elseif not shared.declared_keys_only and meta.version ~= version_before then
    redis.call('ZADD', shared.funnel_index, 'GT', change.revision + 1, change.name)
  end

  if change.floor > meta.floor then
    meta.floor, funnel.dirty = change.floor, true
    for day in pairs(meta.days) do
      if tonumber(day) < meta.floor then
        remove_day(funnel, day)
      end
    end
  end

  local accepted = accepted_partitions(funnel)
  for partition in pairs(change.replace) do
    for day in pairs(meta.days) do
      change.days[day] = change.days[day] or {}
      change.days[day][partition] = change.days[day][partition] or ''
    end
  end
  for day, counts in pairs(change.days) do
    if tonumber(day) >= meta.floor then
      merge_day(funnel, day, counts, accepted)
    end
  end

  if funnel.dirty or funnel.show_all then
    local from = complete_from(meta)
    if from ~= meta.from or funnel.show_all then
      meta.from = from
      put(funnel, change.name .. ':complete_from', from)
      flush(funnel)
    end
  end
  if funnel.show_all then
    show_all(funnel)
  end
  if funnel.dirty then
    redis.call('HSET', key, 'meta', cjson.encode(meta))
    if change.steps == 0 then
      redis.call('EXPIRE', key, REMEMBER_SECONDS)
    else
      redis.call('PERSIST', key)
    end
  end
end

for i, key in ipairs(KEYS) do
  apply(key, cjson.decode(ARGV[i + 1]))
end
return { lost, writes }
