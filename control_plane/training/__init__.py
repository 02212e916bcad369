"""`gearplane train`, which fits a route's scorer to a team's own outcomes."""
