"""ACP version 1: wire messages to commands, events to wire messages. Knows no provider or tool."""

import importlib

from pydantic import BaseModel

# The ACP package has hundreds of models, and we use a dozen. Building them all is a third of the daemon's start,
# so they inherit pydantic's setting that builds each at its first use.
BaseModel.model_config["defer_build"] = True
try:
    importlib.import_module("acp.schema")
finally:
    del BaseModel.model_config["defer_build"]
