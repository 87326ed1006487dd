-- Writes one public key, unless a later total has been written there.
--
-- KEYS: the key, and its stamp's key in the same slot. ARGV: the stamp, and the value if it is not to be deleted.

if tonumber(redis.call('GET', KEYS[2]) or 0) <= tonumber(ARGV[1]) then
  -- A stamp matters only while an earlier write may still be on its way.
  redis.call('SET', KEYS[2], ARGV[1], 'EX', 3600)
  if ARGV[2] then
    redis.call('SET', KEYS[1], ARGV[2])
  else
    redis.call('DEL', KEYS[1])
  end
end
