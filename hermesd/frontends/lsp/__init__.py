"""The Language Server Protocol face: open buffers, code actions, and review in place. Knows no provider or tool."""
