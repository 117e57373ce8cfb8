"""The one loop that every request goes through: credentials, node, connection, sign, send, classify, retry."""
