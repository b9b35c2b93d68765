"""The stand-ins that tests put around the real product: a scripted model and an ACP client."""
