"""Gets a model file for the embedded provider, with the user's consent to any download."""

import importlib
import subprocess
import sys
from pathlib import Path

import click

from hermesd.cli.output import say
from hermesd.core.errors import HermesError
from hermesd.providers import embedded

_PACKAGES = ("xllamacpp", "huggingface-hub")


def obtain(home: Path, source: str | None, *, agreed: bool) -> str:
    """Returns the model's name under the embedded provider."""
    default = f"{embedded.DEFAULT_REPOSITORY}/{embedded.DEFAULT_FILE}"
    source = source or default
    path = Path(source).expanduser()
    name = str(path.absolute()) if path.is_file() else source
    missing = not embedded.model_path(home, name).is_file()
    if missing and (path.is_absolute() or len(path.parts) < 3 or ".." in path.parts or path.suffix != ".gguf"):
        raise HermesError(f"{source} is neither a file here nor OWNER/REPO/FILE.gguf on Hugging Face.")
    steps = [] if embedded.is_installed() else [f"install {' and '.join(_PACKAGES)} with pip"]
    if missing:
        size = f" ({embedded.DEFAULT_SIZE}; for a machine with 16 GB of memory)" if source == default else ""
        steps.append(f"download {source}{size} from Hugging Face into {home / 'models'}")
    if steps and not agreed:
        click.confirm(f"This will {', and '.join(steps)}. Go ahead?", abort=True)
    if not embedded.is_installed():
        if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *_PACKAGES], check=False).returncode:
            raise HermesError(f"The packages could not be installed: {embedded.INSTALL_ADVICE}.")
        importlib.invalidate_caches()
    if missing:
        _download(home, *source.split("/", 2))
    return name


def _download(home: Path, owner: str, repository: str, file: str) -> None:
    from huggingface_hub import hf_hub_download

    say(f"Downloading {file} …")
    try:
        hf_hub_download(f"{owner}/{repository}", file, local_dir=home / "models" / owner / repository)
    except Exception as error:  # The hub's client raises many kinds.
        raise HermesError(f"The download failed: {str(error).strip()[:400]} Run setup again to retry.") from None
