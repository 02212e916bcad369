"""Operator commands: backup and restore, the doctor, and etcd administration."""
