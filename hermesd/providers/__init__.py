"""Model APIs, and the routing between keys and models. Knows no session."""
