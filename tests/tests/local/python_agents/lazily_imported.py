"""A module that an agent imports only when it acts."""

RATE = 0.01
