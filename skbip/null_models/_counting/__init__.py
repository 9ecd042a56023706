"""The FDSM of small tables, by counting the tables that have the same margins."""
