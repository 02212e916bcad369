"""Runs the control plane as a process, optionally with a managed etcd."""
