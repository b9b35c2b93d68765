import pytest

from hermesd.core.errors import HermesError
from hermesd.workspace import guards

HEAD = "import os\n\n\ndef one():\n    return 1\n\n\n"
REST = "def two():\n    return 2\n\n\ndef three():\n    return 3\n"
CODE = HEAD + REST


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    "placeholder",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "/* remaining functions stay the same */",
        "<!-- rest of the content -->",
        "{/* ... other routes ... */}",
        "-- (previous code here)",
        "    pass  # implementation omitted",
        "[rest of file]",
        "# ...",
        "more()  # ... rest unchanged",
    ],
)
def test_a_placeholder_for_real_code_is_refused(placeholder, whole):
    with pytest.raises(HermesError, match="placeholder"):
        guards.check(CODE, f"{HEAD}{placeholder}\n", whole=whole)


def test_new_code_beside_the_placeholder_does_not_hide_the_loss():
    added = "".join(f"x{n} = {n}\n" for n in range(9))
    with pytest.raises(HermesError, match="placeholder"):
        guards.check(CODE, f"{HEAD}{added}# ... rest unchanged\n", whole=True)


@pytest.mark.parametrize(
    "new",
    [
        HEAD,
        CODE + "# The rest of the file is unchanged by this flag.\n",
        HEAD + "def two(): ...\n",
        HEAD + "def two():\n    ...\n",
        CODE.replace("    return 2", "    # Other fields stay unchanged.\n    return 22"),
        HEAD + "# These moved to other.py.\n",
        CODE + 'TABLE = """\n1\tred\n2\tblue\n"""\n',
    ],
)
def test_honest_rewrites_pass(new):
    assert guards.check(CODE, new, whole=True) == []


@pytest.mark.parametrize("form", ["{}\t{}", "{:6}\t{}", "{}|{}", "{:4}→{}"])
def test_pasted_line_numbers_are_refused(form):
    pasted = "".join(form.format(*row) for row in enumerate(CODE.splitlines(keepends=True), 1))
    with pytest.raises(HermesError, match="line numbers"):
        guards.check(CODE, pasted, whole=True)


def test_a_table_whose_first_column_counts_is_no_paste():
    assert guards.check("1\tred\n2\tblue\n", "1\tred\n2\tgreen\n3\tblue\n", whole=True) == []


@pytest.mark.parametrize(
    "remark", ["[Lines 1-7 of 13. Continue with offset=8.]", guards.UNSAVED, f"x{guards.CUT_LINE} 9 more characters]"]
)
def test_the_remarks_of_a_read_never_reach_a_file(remark):
    with pytest.raises(HermesError, match="read_file"):
        guards.check(CODE, f"{HEAD}{remark}\n", whole=True)
