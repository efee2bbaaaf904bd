-- Starts every transaction, and returns whether the server is a standby.
-- A plan may be made while the tables are empty, and be used when they are large.
SELECT pg_is_in_recovery()
FROM set_config('enable_seqscan', 'off', true) AS seqscan,
     set_config('plan_cache_mode', 'force_generic_plan', true) AS plans,
     set_config('jit', 'off', true) AS jit
