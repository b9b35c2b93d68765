"""One folder for each feature, with its tools, commands and state. None knows another; `runtime` lists them."""
