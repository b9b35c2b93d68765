"""A program that reads HTML and prints Markdown. Some pages take minutes to convert, and a thread cannot be ended."""

import resource
import sys

_MAX_CPU_S = 120  # in case the daemon dies first
_MAX_CHARS = 5_000_000


def main() -> None:
    import html_to_markdown as converter

    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_S, _MAX_CPU_S))
    base_url, _, html = sys.stdin.buffer.read().decode().partition("\n")
    options = converter.ConversionOptions(
        base_url=base_url,
        compact_tables=True,
        inline_data_media="alt_text_only",
        extract_metadata=False,
        # Some sites wrap the whole page in a form.
        preprocessing=converter.PreprocessingOptions(remove_forms=False),
    )
    sys.stdout.buffer.write((converter.convert(html, options).content or "")[:_MAX_CHARS].encode())


if __name__ == "__main__":
    main()
