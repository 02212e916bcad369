"""The release log, the actions that append to it, and delivery to etcd."""
