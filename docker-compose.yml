# The system of `./dev up` in containers, with a relay, a worker and a database role for each service:
#
#   deploy/make-env
#   docker compose up --build --wait
#   docker compose run --rm sample-order
#
# With Debezium as the relay:
#
#   export OUTBOX_RELAY=debezium COMPOSE_PROFILES=debezium
#   docker compose up --build --wait
#   docker compose run --rm connectors
name: orderbox

x-environment: &environment
  SECRET_KEY: ${SECRET_KEY:?run deploy/make-env}
  ALLOWED_HOSTS: localhost,127.0.0.1,web
  PLAIN_HTTP: "true"
  REDIS_URL: redis://:${REDIS_PASSWORD}@redis/0
  KAFKA_BOOTSTRAP_SERVERS: kafka:9092
  SCHEMA_REGISTRY_URL: http://registry:8081
  OUTBOX_RELAY: ${OUTBOX_RELAY:-polling}
  CONNECT_URL: http://connect:8083
  PROGRESS_FILE: /tmp/progress
  GRANIAN_LOG_CONFIG: config/granian-logs.json
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

# A service's processes are given its own credentials, and no other's.
x-orders: &orders
  <<: *environment
  ORDERS_DATABASE_URL: postgres://orders:${ORDERS_DATABASE_PASSWORD}@postgres/orders

x-payments: &payments
  <<: *environment
  PAYMENTS_DATABASE_URL: postgres://payments:${PAYMENTS_DATABASE_PASSWORD}@postgres/payments
  STRIPE_API_BASE: http://gateway:8000
  STRIPE_API_KEY: ${GATEWAY_KEY}
  STRIPE_WEBHOOK_SECRET: ${WEBHOOK_SECRET:-}

x-inventory: &inventory
  <<: *environment
  INVENTORY_DATABASE_URL: postgres://inventory:${INVENTORY_DATABASE_PASSWORD}@postgres/inventory

x-shipping: &shipping
  <<: *environment
  SHIPPING_DATABASE_URL: postgres://shipping:${SHIPPING_DATABASE_PASSWORD}@postgres/shipping

x-notifications: &notifications
  <<: *environment
  NOTIFICATIONS_DATABASE_URL: postgres://notifications:${NOTIFICATIONS_DATABASE_PASSWORD}@postgres/notifications
  EMAIL_URL: smtp://mail:1025
  ORDERBOX_URL: http://127.0.0.1:${ORDERBOX_PORT:-8000}

x-everything: &everything
  <<: [*orders, *payments, *inventory, *shipping, *notifications]
  DATABASE_URL: postgres://accounts:${ACCOUNTS_DATABASE_PASSWORD}@postgres/orderbox

x-users: &users
  ADMIN_USERNAME: admin
  ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run deploy/make-env}
  STAFF_TOKEN: ${STAFF_TOKEN:?run deploy/make-env}
  CUSTOMER_USERNAME: customer
  CUSTOMER_PASSWORD: ${CUSTOMER_PASSWORD:?run deploy/make-env}
  CUSTOMER_TOKEN: ${CUSTOMER_TOKEN:?run deploy/make-env}
  OTHER_CUSTOMER_TOKEN: ${OTHER_CUSTOMER_TOKEN:?run deploy/make-env}

x-application: &application
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 25s
  environment: *environment
  depends_on:
    migrate: { condition: service_completed_successfully }

x-probe: &probe
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

x-http-probe: &http-probe
  <<: *probe
  test: [CMD, deploy/probe, "8000", /healthz]

x-worker-probe: &worker-probe
  <<: *http-probe
  interval: 10s
  retries: 3
  start_period: 60s

x-celery-probe: &celery-probe
  <<: *worker-probe
  test: [CMD, deploy/probe]

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=400, -c, wal_level=logical, -c, max_slot_wal_keep_size=1GB]
    restart: unless-stopped
    environment:
      ACCOUNTS_DATABASE_PASSWORD: ${ACCOUNTS_DATABASE_PASSWORD:?run deploy/make-env}
      ORDERS_DATABASE_PASSWORD: ${ORDERS_DATABASE_PASSWORD:?run deploy/make-env}
      PAYMENTS_DATABASE_PASSWORD: ${PAYMENTS_DATABASE_PASSWORD:?run deploy/make-env}
      INVENTORY_DATABASE_PASSWORD: ${INVENTORY_DATABASE_PASSWORD:?run deploy/make-env}
      SHIPPING_DATABASE_PASSWORD: ${SHIPPING_DATABASE_PASSWORD:?run deploy/make-env}
      NOTIFICATIONS_DATABASE_PASSWORD: ${NOTIFICATIONS_DATABASE_PASSWORD:?run deploy/make-env}
      DEBEZIUM_PASSWORD: ${DEBEZIUM_PASSWORD:?run deploy/make-env}
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *probe
      # Over TCP, since the temporary server that creates the databases already answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]

  redis:
    image: redis:8
    user: redis
    # The password goes through a file, to keep it off the command line. Nothing in Redis needs saving.
    command:
      - sh
      - -c
      - echo "requirepass $$REDISCLI_AUTH" >/tmp/redis.conf && exec redis-server /tmp/redis.conf --save ""
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-env}
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *probe
      # Kafka's own tools would start a JVM each time. The broker listens once it can serve.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9092"]

  registry:
    image: confluentinc/cp-schema-registry:8.1.0
    restart: unless-stopped
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:9092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1
    depends_on:
      kafka: { condition: service_healthy }
    healthcheck:
      <<: *probe
      # With bash alone, so that it does not depend on the image having curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8081 && printf 'GET /subjects HTTP/1.0\r\n\r\n' >&3 && read -r _ status _ <&3 && [ "$$status" = 200 ]

  gateway:
    build: .
    init: true
    command: python -m stack.gateway --host 0.0.0.0 --port 8000 --data /data/gateway.sqlite3 --webhooks http://web:8000/webhooks/stripe
    restart: unless-stopped
    environment:
      STRIPE_API_KEY: ${GATEWAY_KEY:?run deploy/make-env}
      STRIPE_WEBHOOK_SECRET: ${WEBHOOK_SECRET:-}
    volumes:
      - gateway:/data
    healthcheck: *http-probe

  mail:
    image: axllent/mailpit:v1.30.1
    restart: unless-stopped
    environment:
      MP_DATABASE: /data/mail.sqlite3
      MP_MAX_MESSAGES: 0
      MP_DISABLE_VERSION_CHECK: "true"
      MP_SMTP_DISABLE_RDNS: "true"
    ports:
      - 127.0.0.1:${MAILPIT_PORT:-8025}:8025
    volumes:
      - mail:/data
    healthcheck:
      <<: *probe
      test: [CMD, /mailpit, readyz]

  # Stands in for the team that owns the topic of deliveries, by creating it.
  warehouse:
    build: .
    command: python -m stack.warehouse
    environment:
      KAFKA_BOOTSTRAP_SERVERS: kafka:9092
    depends_on:
      kafka: { condition: service_healthy }

  migrate:
    build: .
    command: python manage.py migrate_all
    environment: *everything
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
      kafka: { condition: service_healthy }
      gateway: { condition: service_healthy }
      registry: { condition: service_healthy }

  web:
    <<: *application
    environment: *everything
    ports:
      - 127.0.0.1:${ORDERBOX_PORT:-8000}:8000
    healthcheck:
      <<: *probe
      test: [CMD, deploy/probe, "8000", /readyz]

  beat:
    <<: *application
    command: celery -A config.celery --quiet beat
    healthcheck: *celery-probe

  # Runs the deadlines, for which it has to see whether every service is keeping up.
  worker-operations:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q operations
    environment: *everything
    healthcheck: *celery-probe

  relay-orders:
    <<: *application
    command: python manage.py run_relay --http 0.0.0.0:8000
    environment: *orders
    healthcheck: *worker-probe

  worker-orders:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q orders
    environment: *orders
    healthcheck: *celery-probe

  consumer-orders:
    <<: *application
    command: python manage.py run_consumer orders --http 0.0.0.0:8000
    environment: *orders
    healthcheck: *worker-probe

  relay-payments:
    <<: *application
    command: python manage.py run_relay --http 0.0.0.0:8000
    environment: *payments
    healthcheck: *worker-probe

  worker-payments:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q payments
    environment: *payments
    healthcheck: *celery-probe

  consumer-payments:
    <<: *application
    command: python manage.py run_consumer payments --http 0.0.0.0:8000
    environment: *payments
    healthcheck: *worker-probe

  consumer-payments-cache:
    <<: *application
    command: python manage.py run_consumer payments-cache --http 0.0.0.0:8000
    environment: *payments
    healthcheck: *worker-probe

  relay-inventory:
    <<: *application
    command: python manage.py run_relay --http 0.0.0.0:8000
    environment: *inventory
    healthcheck: *worker-probe

  worker-inventory:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q inventory
    environment: *inventory
    healthcheck: *celery-probe

  consumer-inventory:
    <<: *application
    command: python manage.py run_consumer inventory --http 0.0.0.0:8000
    environment: *inventory
    healthcheck: *worker-probe

  consumer-inventory-cache:
    <<: *application
    command: python manage.py run_consumer inventory-cache --http 0.0.0.0:8000
    environment: *inventory
    healthcheck: *worker-probe

  consumer-inventory-warehouse:
    <<: *application
    command: python manage.py run_consumer inventory-warehouse --http 0.0.0.0:8000
    environment: *inventory
    depends_on:
      migrate: { condition: service_completed_successfully }
      warehouse: { condition: service_completed_successfully }
    healthcheck: *worker-probe

  relay-shipping:
    <<: *application
    command: python manage.py run_relay --http 0.0.0.0:8000
    environment: *shipping
    healthcheck: *worker-probe

  worker-shipping:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q shipping
    environment: *shipping
    healthcheck: *celery-probe

  consumer-shipping:
    <<: *application
    command: python manage.py run_consumer shipping --http 0.0.0.0:8000
    environment: *shipping
    healthcheck: *worker-probe

  relay-notifications:
    <<: *application
    command: python manage.py run_relay --http 0.0.0.0:8000
    environment: *notifications
    healthcheck: *worker-probe

  worker-notifications:
    <<: *application
    command: celery -A config.celery --quiet worker --without-gossip --without-mingle --without-heartbeat -Q notifications
    environment: *notifications
    healthcheck: *celery-probe

  consumer-notifications:
    <<: *application
    command: python manage.py run_consumer notifications --http 0.0.0.0:8000
    environment: *notifications
    healthcheck: *worker-probe

  connect:
    image: quay.io/debezium/connect:3.7
    profiles: [debezium]
    restart: unless-stopped
    environment:
      BOOTSTRAP_SERVERS: kafka:9092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect-config
      OFFSET_STORAGE_TOPIC: connect-offset
      STATUS_STORAGE_TOPIC: connect-status
      OFFSET_FLUSH_INTERVAL_MS: 1000
      CONNECT_SCHEDULED_REBALANCE_MAX_DELAY_MS: 0
      CONNECT_CONFIG_PROVIDERS: env
      CONNECT_CONFIG_PROVIDERS_ENV_CLASS: org.apache.kafka.common.config.provider.EnvVarConfigProvider
      CONNECT_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN: DEBEZIUM_PASSWORD
      DEBEZIUM_PASSWORD: ${DEBEZIUM_PASSWORD:?run deploy/make-env}
    depends_on:
      kafka: { condition: service_healthy }
    healthcheck:
      <<: *probe
      test: [CMD, curl, --fail, --silent, "http://connect:8083/health"]

  connectors:
    build: .
    profiles: [setup]
    command: python manage.py debezium apply
    environment: *everything

  # The only thing that creates the demo users.
  sample-order:
    build: .
    profiles: [sample]
    command: [sh, -c, python -m stack.seed && python -m stack.sample]
    environment:
      <<: [*everything, *users]
      ORDERBOX_URL: http://web:8000

volumes:
  postgres:
  kafka:
  gateway:
  mail:
