"""Where in the state directory knowledge is kept."""

import hashlib
import os
import re
from pathlib import Path


def project_folder(home: Path, project: str) -> Path:
    """Outside the repository, so that nothing learned is committed by accident or planted by a clone."""
    name = re.sub(r"[^\w.-]", "_", os.path.basename(project), flags=re.ASCII)[:40]
    return home / "projects" / f"{name}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:10]}"


def memory_path(home: Path, project: str | None) -> Path:
    """With no project, the file that every project sees."""
    return (project_folder(home, project) if project else home / "memories") / "MEMORY.md"


def user_path(home: Path) -> Path:
    return home / "memories" / "USER.md"


def skills_folder(home: Path, project: str | None) -> Path:
    return (project_folder(home, project) if project else home) / "skills"
