"""The runner. It knows no algorithm, only the contract in docs/architecture.md."""
