-- Run it with psql, as a user with CREATEDB and CREATEROLE. Each database has an owner who can connect to no other.
-- The passwords come from ACCOUNTS_DATABASE_PASSWORD, ORDERS_DATABASE_PASSWORD and so on, and DEBEZIUM_PASSWORD.
\set ON_ERROR_STOP on
\getenv accounts ACCOUNTS_DATABASE_PASSWORD
\getenv orders ORDERS_DATABASE_PASSWORD
\getenv payments PAYMENTS_DATABASE_PASSWORD
\getenv inventory INVENTORY_DATABASE_PASSWORD
\getenv shipping SHIPPING_DATABASE_PASSWORD
\getenv notifications NOTIFICATIONS_DATABASE_PASSWORD
\getenv debezium DEBEZIUM_PASSWORD

-- Keeps the passwords out of the server's log, even if a statement fails. A hosted server may not allow it.
SELECT format('SET %I = %L', name, value)
FROM (VALUES ('log_statement', 'none'), ('log_min_error_statement', 'panic')) AS settings (name, value)
WHERE has_parameter_privilege(name, 'SET') \gexec

CREATE TEMPORARY VIEW databases (name, owner) AS VALUES
    ('orderbox', 'accounts'), -- Users and sessions.
    ('orders', 'orders'),
    ('payments', 'payments'),
    ('inventory', 'inventory'),
    ('shipping', 'shipping'),
    ('notifications', 'notifications');

-- Timeouts belong to the role, since PgBouncer does not pass a connection's own options on.
SELECT
    format('CREATE ROLE %I LOGIN', owner),
    format('ALTER ROLE %I SET statement_timeout = ''30s''', owner),
    format('ALTER ROLE %I SET idle_in_transaction_session_timeout = ''60s''', owner),
    format('GRANT %I TO CURRENT_USER', owner), -- Only a member of a role can give it a database, or restore one.
    format('CREATE DATABASE %I OWNER %I', name, owner),
    format('REVOKE ALL ON DATABASE %I FROM PUBLIC', name)
FROM databases \gexec

-- Debezium may replicate, and read only what `manage.py debezium apply` grants.
CREATE ROLE debezium LOGIN;
GRANT CONNECT ON DATABASE orders, payments, inventory, shipping, notifications TO debezium;
DO $$ BEGIN
    IF to_regrole('rds_replication') IS NULL THEN
        ALTER ROLE debezium REPLICATION;
    ELSE
        GRANT rds_replication TO debezium;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE WARNING 'This user cannot let the role debezium replicate. Do that before you use Debezium as the relay.';
END $$;

-- Last and inside a function, so that no statement with a password is DDL, which many servers log, or likely to fail.
CREATE FUNCTION pg_temp.set_password(role text, password text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('ALTER ROLE %I PASSWORD %L', role, password);
    RETURN true;
END $$;
SELECT count(pg_temp.set_password(role, password)) AS passwords_set FROM (VALUES
    ('accounts', :'accounts'),
    ('orders', :'orders'),
    ('payments', :'payments'),
    ('inventory', :'inventory'),
    ('shipping', :'shipping'),
    ('notifications', :'notifications'),
    ('debezium', :'debezium')
) AS roles (role, password);
