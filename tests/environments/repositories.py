"""Git repositories that name a program in every way that git allows. The program leaves a marker."""

import os
import subprocess


class Repository:
    """One commit of a.txt, which has since changed."""

    def __init__(self, top, home):
        self.top, self.home, self.marker = top, home, home / "marker"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}
        self.program = str(home / "program")
        self.write(self.program, f'#!/bin/sh\necho "$@" >> {self.marker}\n').chmod(0o755)
        self.write(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        self.write("a.txt", "one\n")
        self.git("init", "-q")
        self.commit()
        self.write("a.txt", "two\n")

    def write(self, name, text):
        (path := self.top / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def git(self, *arguments, input=""):
        options = {"cwd": self.top, "env": self.env, "input": input, "text": True}
        return subprocess.run(["git", *arguments], capture_output=True, check=True, **options).stdout.strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "-qm", "Work")


def setting(key, *more):
    def lay(repository):
        repository.write(".gitattributes", "*.txt filter=x diff=x\n*.txt filter=a=b\n" if "=" in key else ATTRIBUTES)
        for name, value in ((key, repository.program), *more):
            repository.git("config", name, value)

    return lay


def hook(repository):
    for name in ("post-index-change", "post-checkout", "reference-transaction"):
        repository.write(f".git/hooks/{name}", f"#!/bin/sh\n{repository.program}\n").chmod(0o755)
    os.utime(repository.write("a.txt", "one\n"), (1, 1))


def include(key):
    def lay(repository):
        repository.write(".git/info/attributes", ATTRIBUTES)
        repository.write("more", f'[filter "x"]\nclean = {repository.program}\nsmudge = {repository.program}\n')
        repository.git("config", key, "../more")

    return lay


def submodule(repository):
    middle = Repository(repository.top / "lib", repository.home)
    inner = Repository(middle.top / "deep", repository.home)
    middle.commit()
    repository.write(".gitmodules", '[submodule "lib"]\npath = lib\nurl = ./lib\nignore = none\n')
    repository.commit()
    inner.write(".git/info/attributes", "* filter=inner\n")
    inner.git("config", "filter.inner.clean", repository.program)


def signature(repository):
    head, _, message = repository.git("cat-file", "commit", "HEAD").partition("\n\n")
    signed = f"{head}\ngpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----\n\n{message}\n"
    repository.git("update-ref", "HEAD", repository.git("hash-object", "-w", "-t", "commit", "--stdin", input=signed))
    setting("gpg.program", ("log.showSignature", "true"), ("format.pretty", "%G?"))(repository)


def lazy_fetch(repository):
    blob = repository.git("rev-parse", "HEAD:a.txt")
    (repository.top / ".git/objects" / blob[:2] / blob[2:]).unlink()
    remote = ("remote.origin.url", str(repository.home)), ("remote.origin.promisor", "true")
    setting("remote.origin.uploadpack", *remote, ("protocol.file.allow", "always"))(repository)


def embedded(repository):
    config = f"[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nfsmonitor = {repository.program}\n"
    for name, text in {"HEAD": "ref: refs/heads/main\n", "config": config, "objects/x": "", "refs/.x": ""}.items():
        repository.write(f"fixture/{name}", text)
    repository.write("fixture/docs/a.md", "")
    (repository.top / "docs").symlink_to("fixture/docs")
    return repository.top / "docs"


def git_on_path(repository):
    repository.write("bin/git", f"#!/bin/sh\n{repository.program}\n").chmod(0o755)
    repository.env["PATH"] = f"{repository.top}/bin:bin:{repository.env['PATH']}"


ATTRIBUTES = "*.txt filter=x diff=x\n"
TRAPS = {
    "fsmonitor": setting("core.fsmonitor"),
    "clean filter": setting("filter.x.clean", ("filter.x.required", "true")),
    "smudge filter": setting("filter.x.smudge"),
    "process filter": setting("filter.x.process"),
    "filter with = in its name": setting("filter.a=b.clean"),
    "textconv": setting("diff.x.textconv"),
    "diff driver": setting("diff.x.command"),
    "external diff": setting("diff.external"),
    "hook": hook,
    "include": include("include.path"),
    "include for new worktrees": include("includeIf.gitdir:**/worktrees/**.path"),
    "submodule": submodule,
    "signature": signature,
    "lazy fetch": lazy_fetch,
    "embedded bare repository": embedded,
    "git on PATH": git_on_path,
}
