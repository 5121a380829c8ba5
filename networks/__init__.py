"""Encoders, actors, critics and models, and the spaces and options that shape them."""
