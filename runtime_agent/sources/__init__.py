"""The sources of releases and gateway keys: etcd, the control plane, a config file, and the cache."""
