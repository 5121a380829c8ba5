"""The gin files that ship with Gimlet."""
