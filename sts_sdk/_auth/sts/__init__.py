"""One exchange at STS, and what its errors mean."""
