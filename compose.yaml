# Two replicas behind a TLS proxy, with PostgreSQL and three etcd members. See docs/guides/deploy.md.
name: gearplane

x-image: &image
  build: .
  init: true
  restart: unless-stopped

x-etcd: &etcd
  <<: *image
  entrypoint:
    - etcd
    - --data-dir=/data/etcd
    - --listen-client-urls=http://0.0.0.0:2379
    - --listen-peer-urls=http://0.0.0.0:2380
    - --initial-cluster=etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380
    - --auto-compaction-mode=revision
    - --auto-compaction-retention=100
    - --bcrypt-cost=4 # the passwords are long and random, and every agent logs in

x-etcd-users: &etcd-users
  GEARPLANE_ETCD_USER: gearplane-server
  GEARPLANE_ETCD_PASSWORD: ${ETCD_SERVER_PASSWORD:?see docs/guides/deploy.md}
  GEARPLANE_AGENT_ETCD_USER: gearplane-agent
  GEARPLANE_AGENT_ETCD_PASSWORD: ${ETCD_AGENT_PASSWORD:?see docs/guides/deploy.md}

x-replica: &replica
  <<: *image
  command: gearplane serve --host 0.0.0.0 --port 8700 --etcd etcd-1,etcd-2,etcd-3
  environment:
    <<: *etcd-users
    GEARPLANE_DATABASE_URL: postgresql://gearplane:${POSTGRES_PASSWORD:?see docs/guides/deploy.md}@postgres/gearplane
    GEARPLANE_PUBLIC_URL: https://${DOMAIN:-localhost}
    GEARPLANE_TRUSTED_PROXY: "*" # the replicas publish no port
  depends_on:
    postgres: {condition: service_healthy}
    etcd-users: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8700/readyz')"]
    interval: 10s
    start_period: 30s

services:
  proxy:
    image: caddy:2
    restart: unless-stopped
    ports: ["${BIND:-127.0.0.1}:443:443"]
    configs: [{source: caddy, target: /etc/caddy/Caddyfile}]
    volumes: ["proxy:/data"]

  replica-1:
    <<: *replica
    volumes: ["replica-1:/data"]
  replica-2:
    <<: *replica
    volumes: ["replica-2:/data"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gearplane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/guides/deploy.md}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gearplane]
      interval: 2s
      retries: 30

  # The members have no TLS here, so their ports stay on loopback whatever BIND says.
  etcd-1:
    <<: *etcd
    command: --name=etcd-1 --advertise-client-urls=http://etcd-1:2379 --initial-advertise-peer-urls=http://etcd-1:2380
    ports: ["127.0.0.1:23791:2379"]
    volumes: ["etcd-1:/data"]
  etcd-2:
    <<: *etcd
    command: --name=etcd-2 --advertise-client-urls=http://etcd-2:2379 --initial-advertise-peer-urls=http://etcd-2:2380
    ports: ["127.0.0.1:23792:2379"]
    volumes: ["etcd-2:/data"]
  etcd-3:
    <<: *etcd
    command: --name=etcd-3 --advertise-client-urls=http://etcd-3:2379 --initial-advertise-peer-urls=http://etcd-3:2380
    ports: ["127.0.0.1:23793:2379"]
    volumes: ["etcd-3:/data"]

  etcd-users:
    <<: *image
    restart: "no"
    command: gearplane etcd secure --etcd etcd-1,etcd-2,etcd-3 --wait 60
    environment:
      <<: *etcd-users
      GEARPLANE_ETCD_ROOT_PASSWORD: ${ETCD_ROOT_PASSWORD:?see docs/guides/deploy.md}
    depends_on: [etcd-1, etcd-2, etcd-3]

configs:
  caddy:
    content: |
      ${DOMAIN:-localhost} {
        reverse_proxy replica-1:8700 replica-2:8700 {
          health_uri /readyz
          health_interval 2s
          health_timeout 2s
          lb_try_duration 5s
        }
      }

volumes:
  proxy:
  postgres:
  replica-1:
  replica-2:
  etcd-1:
  etcd-2:
  etcd-3:
