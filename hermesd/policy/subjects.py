"""How a part of a command is written in a grant. Grants are stored, so a form must keep its meaning."""

import re
import shlex

from hermesd.policy.shell import Segment, Word

_LAUNCHER = (
    r"timeout [\d.]+[smh]?|time|env( \w+=\S*)*|xvfb-run( -a)?|(bundle|pnpm|npm|yarn) exec( --)?|bunx|npx( -y| --yes)?"
    r"|(uv|poetry|pipenv|pdm|hatch|pixi|rye|conda) run( --?[\w-]+(=\S+| \S+)??)*?|uvx|coverage run -m"
    r"|(\S*/)?(python|pypy)[\d.]*( -[uBI]| -[WX] ?\S+)* -m|yarn|pnpm"
)
# A grant for one of these covers other tests or files too, though no other options.
_RUNNER = re.compile(
    rf"(({_LAUNCHER}) )*(\S*/)?(py\.?test|unittest|nose2|mypy|pyright|ruff check|tox( -e \S+)? --|jest|vitest( run)?"
    r"|mocha|ava|jasmine|eslint|playwright test|cypress run|rspec|rubocop|cucumber|phpunit|pest|bats|prove|busted"
    r"|ctest|cargo (test|check|build|clippy|nextest run)|go (test|vet|build)|node --test"
    r"|(npm|pnpm|yarn|bun)( run)? test(:[\w:-]+)?|(deno|mix|rails|dotnet|swift|dart|flutter) test"
    r"|(python[\d.]* )?(\S*/)?manage\.py test|php artisan test)"
)
# To these, a further word is a further task, so only the option that chooses tests may vary.
_BUILD_TOOL = re.compile(r"(\S*/)?(mvnw?|gradlew?|rake|make)")
_CHOOSER = re.compile(r"(-Dtest=|TEST=|--tests[= ])\S+")
_FILTER = re.compile(
    r"^'?(--?(run|filter|grep|spec|testNamePattern|testPathPatterns?|test-name-pattern)=).*", re.DOTALL
)
# These take a program, settings or a place to write as their next word, which must not vary.
_STEERING_OPTION = re.compile(
    r"^@|^-\w*[pcoW]$|^-.*(exec|tool|config|shell|script|temp|ini|flags|plugin|require|runner|setup|report|format"
    r"|out|dir|file|path|xml|log|pdbcls|import|loader)"
)


def written(word: Word) -> str:
    return word.text if word.glob else shlex.quote(word.text)  # `rm *` is not `rm '*'`.


def forms(segment: Segment) -> list[str]:
    """The subjects that each cover a command, the one to offer first. None unless its words say all that it does."""
    words = segment.words
    if not words or not all(word.literal for word in words):
        return []
    # The subject could not tell a pattern's quoted characters from its bare ones.
    exact = [] if any(word.glob and re.search(r"[^\w*?./-]", word.text) for word in words) else [*map(written, words)]
    return [" ".join((*segment.assignments, *form)) for form in (*_for_any_test(words), exact) if form]


def _for_any_test(words: tuple[Word, ...]) -> list[list[str]]:
    texts = [*map(written, words)]
    if any(_BUILD_TOOL.fullmatch(text) for text in texts[:3]) and _CHOOSER.search(line := " ".join(texts)):
        return [[_CHOOSER.sub(r"\1…", line)]] if re.fullmatch(r"[\w ./:=#*,'-]+", line) else []
    length = next((n for n in range(min(len(words), 12), 0, -1) if _RUNNER.fullmatch(" ".join(texts[:n]))), 0)
    if not length or any(word.glob and (n < length or re.match(r"[^\w.]", word.text)) for n, word in enumerate(words)):
        return []
    kept, steered = texts[:length], False
    for word in words[length:]:
        if steered or word.text.startswith(("-", "@")):
            kept.append(written(word))
        steered = word.text[:1] == "-" and "=" not in word.text and bool(_STEERING_OPTION.search(word.text))
    return [[*(_FILTER.sub(r"\1…", text) for text in kept), "…"], [*kept, "…"]]
