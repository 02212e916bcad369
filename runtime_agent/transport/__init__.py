"""HTTP on libcurl, blocking and async, and the etcd client."""
