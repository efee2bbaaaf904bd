-- These are for the session if $1 is true, and otherwise for the transaction.
SELECT
    -- A plan may be made while the tables are empty, and be used when they are large.
    set_config('enable_seqscan', 'off', NOT $1::boolean),
    set_config('plan_cache_mode', 'force_generic_plan', NOT $1),
    set_config('jit', 'off', NOT $1),
    -- Only a plain index scan marks the entries of dead rows, so that the next passes over them.
    set_config('enable_bitmapscan', 'off', NOT $1),
    -- A batch must not wait long for a lock, with a connection that others need.
    set_config('lock_timeout', '1s', NOT $1),
    -- The session of an instance that has vanished or frozen should soon end: the server keeps all notifications that a listener has not taken.
    CASE WHEN $1 THEN set_config('tcp_keepalives_idle', '15', false) || set_config('tcp_keepalives_interval', '5', false)
        || set_config('tcp_user_timeout', '30s', false) END
