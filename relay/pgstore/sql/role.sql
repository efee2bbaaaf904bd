-- Returns whether the server is a standby, and whether it is read-only. It takes the lock $1, which shows that the transaction is alive.
SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean WHERE pg_try_advisory_xact_lock_shared($1::bigint) IS NOT NULL
