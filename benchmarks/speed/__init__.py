"""Benchmarks of Gearplane against its peers and minimal baselines. Run: make bench"""
