"""`[terminal]`: where commands run."""

from typing import Literal

from msgspec import Struct


class TerminalConfig(Struct, frozen=True):
    backend: Literal["local", "sandbox", "ssh", "docker", "apptainer"] = "local"
    host: str = ""
    image: str = ""
    program: str = ""  # in place of bwrap, ssh, docker or apptainer
    options: tuple[str, ...] = ()  # further arguments for that program
    allow_unix_sockets: bool = False

    def __post_init__(self) -> None:
        if self.backend == "ssh" and not self.host:
            raise ValueError('the ssh backend needs `host`, such as host = "me@build-box"')
        if self.backend in ("docker", "apptainer") and not self.image:
            raise ValueError(f"the {self.backend} backend needs `image`")
        if self.backend == "local" and (self.host or self.image or self.program or self.options):
            raise ValueError("commands would run on this machine; set `backend`, or remove the other keys")
        if self.host.startswith("-") or self.image.startswith("-"):
            raise ValueError("`host` and `image` are names; put arguments in `options`")

    @property
    def place(self) -> str:
        """Where commands run, if not on this system."""
        return {"ssh": f"on {self.host}", "local": "", "sandbox": ""}.get(self.backend, f"in {self.image}")
