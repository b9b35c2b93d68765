"""What the model can call, one module for each family. A tool states its effect; it never decides whether it runs."""
