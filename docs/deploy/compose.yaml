# One machine, one tenant (prod). README.md has the steps.
name: pinfold

x-pinfold: &pinfold
  image: pinfold
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-server-settings: &server-settings
  PINFOLD_DATABASE_URL: postgresql://pinfold:${POSTGRES_PASSWORD:?}@postgres/pinfold
  PINFOLD_NATS_URL: nats://reconciler:${RECONCILER_PASSWORD:?}@nats:4222
  PINFOLD_SECRET_DIR: /etc/pinfold/secrets

x-server: &server
  <<: *pinfold
  read_only: true
  environment: *server-settings
  volumes:
    - keys:/var/lib/pinfold/keys:ro
    - ./upstream-secrets:/etc/pinfold/secrets:ro
  networks: [default, database]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: pinfold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pinfold]
      interval: 2s
      retries: 30

  nats:
    image: nats:2.11
    restart: unless-stopped
    command: [--config, /etc/nats/nats.conf, --store_dir, /data]
    environment:
      RECONCILER_PASSWORD: '"${RECONCILER_PASSWORD:?}"'
      GATEWAY_PROD_PASSWORD: '"${GATEWAY_PROD_PASSWORD:?}"'
    volumes: [./nats.conf:/etc/nats/nats.conf:ro, nats:/data]

  # For the commands that change the database or the keys. It runs only when it is named.
  operator:
    <<: *pinfold
    profiles: [operator]
    restart: "no"
    environment: *server-settings
    volumes: [keys:/var/lib/pinfold/keys]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}

  registry:
    <<: *server
    command: [serve, --host, 0.0.0.0, --port, "8700"]
    ports: ["127.0.0.1:8700:8700"]

  reconciler:
    <<: *server
    command: [reconcile, --host, 0.0.0.0, --port, "8702"]

  # It depends on nothing, so that it also starts during an outage.
  gateway:
    <<: *pinfold
    command: [gateway, run, --host, 0.0.0.0, --port, "8701"]
    read_only: true
    env_file:
      - {path: gateway.env, required: false} # PINFOLD_TOKEN and PINFOLD_TRUST_ROOT
    environment:
      PINFOLD_URL: http://registry:8700
      PINFOLD_NATS_URL: nats://gateway-prod:${GATEWAY_PROD_PASSWORD:?}@nats:4222
      PINFOLD_SECRET_DIR: /etc/pinfold/secrets
    volumes:
      - cache:/var/lib/pinfold/cache
      - ./upstream-secrets/prod:/etc/pinfold/secrets/prod:ro
    ports: ["127.0.0.1:8701:8701"]

networks:
  database: {internal: true}

volumes:
  cache:
  keys:
  nats:
  postgres:
