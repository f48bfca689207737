import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuning.host.envfile import has_word, variables, with_word, without_word

NAME, WORD = "ARGS", "--config-dir=/d"
LINES = [
    "", "# ARGS=commented", "OTHER=1", 'OTHER="a\nARGS=inside"', "MORE_ARGS=--x", "ARGS=", "ARGS= ",
    'ARGS=""', "ARGS=''", "ARGS=--a --b ", ' ARGS = "--a" ', "ARGS='--a \"b\"'",
    'ARGS="--a=\\"b\\""',
    'ARGS="--a \\\n  --b \\\n"', "ARGS=--a \\\n  --b", "OTHER=a \\", "ARGS=--a \\", f"ARGS={WORD}x",
]  # fmt: skip


@st.composite
def files(draw):
    text = "\n".join(draw(st.lists(st.sampled_from(LINES), max_size=4)))
    return (text + draw(st.sampled_from(["", "\n"]))).replace(
        "\n", draw(st.sampled_from(["\n", "\r\n"]))
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(st.none() | files(), st.sampled_from(["", '--v=2 --x="y"']))
def test_adding_changes_one_word_and_removing_restores_every_byte(text, inherited):
    added = with_word(text, NAME, WORD, inherited)
    before, after = variables(text or ""), variables(added)
    assert after.pop(NAME).split() == [*before.pop(NAME, inherited).split(), WORD]
    assert after == before
    assert with_word(added, NAME, WORD, inherited) == added
    assert without_word(added, NAME, WORD, inherited) == text


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(files())
def test_later_edits_are_kept(text):
    text += "\n\n"
    edited = f"FIRST=1\n{with_word(text, NAME, WORD)}LAST=2\n"
    assert without_word(edited, NAME, WORD) == f"FIRST=1\n{text}LAST=2\n"


def test_words_added_to_our_own_line_are_kept():
    edited = with_word(None, NAME, WORD).replace(WORD, f"--a {WORD} --b")
    assert without_word(edited, NAME, WORD) == 'ARGS="--a --b"\n'


def test_the_word_leaves_every_assignment():
    shadowed = with_word("A=1\n", NAME, WORD) + "ARGS=--theirs\n"
    assert not has_word(shadowed, NAME, WORD)
    assert without_word(with_word(shadowed, NAME, WORD), NAME, WORD) == "A=1\nARGS=--theirs\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A=x\r\n", "x"),
        ('A="x \\\ny"', "x y"),
        ("A='\\\"'", '\\"'),
        ("A=1\nA=2", "2"),
        ("A=x\\\ny", "xy"),
    ],
)
def test_values_read_as_systemd_reads_them(text, value):
    assert variables(text) == {"A": value}
