-- One database for each service. The image itself creates "orderbox", which holds users and sessions.
CREATE DATABASE orders;
CREATE DATABASE payments;
CREATE DATABASE inventory;
CREATE DATABASE shipping;
CREATE DATABASE notifications;

-- Debezium may replicate, and read only what `manage.py debezium apply` grants.
\getenv password DEBEZIUM_PASSWORD
CREATE ROLE debezium LOGIN REPLICATION PASSWORD :'password';
