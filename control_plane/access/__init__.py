"""Authentication and authorization: accounts, tokens and permissions."""
