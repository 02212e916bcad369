"""`gearplane eval`, which compares two configs on a file of cases. It works in the base install."""
