"""The sandbox's OpenID provider."""
