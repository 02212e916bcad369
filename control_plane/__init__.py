"""The Gearplane server and its command line."""
