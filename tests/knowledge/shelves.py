"""Skills to test with."""


def skill_text(name, description=None, body="A step", extra=""):
    return f"---\nname: {name}\ndescription: {description or f'About {name}'}\n{extra}\n---\n\n{body}\n"


def skill(shelf, name, *more, **options):
    (shelf / name).mkdir(parents=True, exist_ok=True)
    (path := shelf / name / "SKILL.md").write_text(skill_text(name, *more, **options))
    return path
