-- Returns those of the locks of role.sql that no transaction holds.
SELECT key FROM unnest($1::bigint[]) AS key WHERE pg_try_advisory_xact_lock(key)
