"""The embedded model's process. Reads its settings from stdin, prints its address, and ends when stdin does."""

import json
import os
import sys
from pathlib import Path


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    # llama.cpp prints to stdout, which must carry only the address.
    announce = os.dup(1)
    os.dup2(2, 1)
    import xllamacpp

    path = Path(settings["path"])
    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(path)
    parameters.n_ctx = settings["window"]
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [settings["key"]]
    parameters.ui = False
    parameters.n_parallel = 1
    parameters.use_jinja = True
    parameters.cache_ram_mib = 1024
    if (template := path.with_suffix(".jinja")).is_file():
        parameters.chat_template = template.read_text()
    server = xllamacpp.Server(parameters)
    os.write(announce, f"{server.listening_address}\n".encode())
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
