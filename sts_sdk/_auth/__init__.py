"""From a caller's token to credentials: identities, policies, the exchange at STS, and the cache."""
