"""Identities, the exchange at STS, and the credentials that it yields."""
