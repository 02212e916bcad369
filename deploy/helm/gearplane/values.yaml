image:
  # Required. Build it from the Dockerfile, and push it to your registry.
  repository: ""
  tag: "" # Default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. A Secret whose keys become the server's variables. It needs GEARPLANE_ADMIN_TOKEN and
# GEARPLANE_AGENT_TOKEN, and may have GEARPLANE_DATABASE_URL and etcd's credentials. The gateway gets the
# agent token alone.
secretName: ""

server:
  enabled: true
  # More than one needs `postgres: true` and `etcd`.
  replicas: 1
  # Whether the Secret has GEARPLANE_DATABASE_URL. If not, SQLite is kept on a volume.
  postgres: false
  # Your etcd's endpoints. With none, the server runs its own, and agents fetch releases over HTTP.
  etcd: []
  # Where people reach the console, such as https://gearplane.example.com.
  publicUrl: ""
  # The proxy whose X-Forwarded-For names the client.
  trustedProxy: ""
  storage:
    size: 10Gi
    className: ""
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 250m, memory: 384Mi}
  nodeSelector: {}
  tolerations: []

gateway:
  # A gateway starts only once its namespace has a published config.
  enabled: false
  replicas: 2
  workers: 1
  namespace: default
  # The control plane to follow. Default: this release's server.
  serverUrl: ""
  # The providers file. Name each key with `api_key_env`, since a ConfigMap is no place for one.
  providers: {}
  # A Secret whose keys become the gateway's variables: the providers' keys, and GEARPLANE_GATEWAY_KEYS.
  secretName: ""
  # How long running requests may go on when a pod ends.
  drainSeconds: 120
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# How long an ending pod keeps taking requests, until every proxy has dropped it.
preStopSeconds: 5
