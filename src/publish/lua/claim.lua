-- Records how far partitions are about to be published, before any count of theirs is written.
--
-- KEYS: the marker, and the set of published funnels. ARGV[1]: the request.
-- Returns the marker's generation, whether each claim is granted, the highest watermark, how many repairs have been
-- asked for, and how many funnels the set holds.

local marker, funnels = KEYS[1], KEYS[2]
local request = cjson.decode(ARGV[1])

local generation = redis.call('HGET', marker, 'generation')
if generation ~= request.generation then
  if generation and generation ~= request.replacing then
    return { generation, {}, false, 0, 0 }
  end
  if generation then
    redis.call('DEL', marker)
    -- Revisions may begin anew. Funnels that the new definitions lack are then removed like any deleted one.
    redis.call('ZUNIONSTORE', funnels, 1, funnels, 'WEIGHTS', 0)
  end
  redis.call('HSET', marker, 'generation', request.generation)
end

local granted = {}
local watermark = redis.call('HGET', marker, 'watermark')
for i, claim in ipairs(request.claims) do
  local epoch_field, offset_field = 'epoch:' .. claim.partition, 'offset:' .. claim.partition
  local held = redis.call('HMGET', marker, epoch_field, offset_field)
  local epoch, offset = tonumber(held[1] or 0), tonumber(held[2] or 0)
  if epoch > claim.epoch then
    granted[i] = 0
  elseif offset > claim.next_offset and not claim.force then
    -- The new owner waits until it has caught up, so that no number dips. The earlier one is shut out now.
    granted[i] = 0
    if epoch < claim.epoch then
      redis.call('HSET', marker, epoch_field, claim.epoch)
    end
  else
    granted[i] = 1
    if epoch < claim.epoch or offset ~= claim.next_offset then
      redis.call('HSET', marker, epoch_field, claim.epoch, offset_field, string.format('%.0f', claim.next_offset))
    end
    if claim.watermark ~= cjson.null and (not watermark or claim.watermark > tonumber(watermark)) then
      watermark = claim.watermark
      -- Redis 7.2.0 to 7.2.4 would write a round number as 1.7e+12.
      redis.call('HSET', marker, 'watermark', string.format('%.0f', watermark))
    end
  end
end

local repairs = redis.call('HGET', marker, 'repairs') or 0
return { request.generation, granted, watermark, repairs, redis.call('ZCARD', funnels) }
