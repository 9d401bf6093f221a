import pytest
from hypothesis import given, settings, strategies as st

import pooldnn as dnn
from pooldnn.cli.benchdnn import parse_problem, read_batch
from pooldnn.cli.settings import Settings

PLAIN = Settings.parse("avg_p", "abx", "f32")


@pytest.mark.parametrize(
    ("text", "src", "dst", "padding"),
    [
        ("ic3iw10kw3", (2, 3, 10), (8,), ((0, 0),)),
        ("mb1ic3_ih10kh3sh2ph1", (1, 3, 10, 10), (5, 5), ((1, 0),) * 2),
        ("ic3id6kd2sd2", (2, 3, 6, 6, 6), (3, 3, 3), ((0, 0),) * 3),
        ("kw2iw6ic1ih9kh3", (2, 1, 9, 6), (7, 5), ((0, 0),) * 2),
        ("ic1id4kd2ih5kh2iw6kw2", (2, 1, 4, 5, 6), (3, 4, 5), ((0, 0),) * 3),
        ("ic1iw9iw12kw3", (2, 1, 12), (10,), ((0, 0),)),  # the last value counts
        ("ic1iw10kw3dw1", (2, 1, 10), (6,), ((0, 0),)),  # dilation counts the gaps
        ("ic1iw10ow10kw4", (2, 1, 10), (10,), ((1, 2),)),  # padding follows from the output
        ("ic1iw21ow9kw4sw2", (2, 1, 21), (9,), ((0, -1),)),  # and -1/2 truncates to 0
        ("ic1iw2kw3sw2", (2, 1, 2), (1,), ((0, 1),)),  # as it does in the output size
        ("ic1iw10ow7kw3sw2pw1", (2, 1, 10), (7,), ((1, 4),)),
        ("mb1ic8_ih3oh3_kh3ph1_dh2dw2", (1, 8, 3, 3), (3, 3), ((1, 5),) * 2),
        ("ic1id7kd2_dd1dh1dw1", (2, 1, 7, 7, 7), (5, 5, 5), ((0, 0),) * 3),
        ("ic1ih6kh2_sh2sw1_ph0pw0", (2, 1, 6, 6), (3, 3), ((0, 0),) * 2),  # defaults make no axis
        ("ic1id0od0kd0_ih0_iw6kw2", (2, 1, 6), (5,), ((0, 0),)),
        ("ic8ih6oh0kh2", (2, 8, 6, 6), (5, 5), ((0, 0),) * 2),  # an output of 0 is worked out
    ],
)
def test_geometry(text, src, dst, padding):
    desc = PLAIN.describe(parse_problem(text))
    assert (desc.src.dims, desc.dst_desc.dims[2:], desc.padding) == (src, dst, padding)


@pytest.mark.parametrize(
    ("suffix", "name", "repeats"),
    [
        ("", "", 1),
        ("*3", "", 3),
        ("nstem", "stem", 1),
        ('_n"a b#c"', "a b#c", 1),
        ('n"stem*3"', "stem", 3),
        ('n"stem"*3', "stem", 3),
        ("n3*x", "3*x", 1),
    ],
)
def test_names_and_repeat_counts(suffix, name, repeats):
    problem = parse_problem("ic1iw4kw2" + suffix)
    assert (problem.text, problem.name, problem.repeats) == ("ic1iw4kw2", name, repeats)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ic is missing"),
        ("ic4", "give the axes"),
        ("ic4ih8kh3kw2", "iw is missing"),
        ("ic4ih8", "kh is missing"),
        ("ic4ih8kh0", "kh is missing or 0"),
        ("ic4ih8kh3sw2", "iw is missing"),
        ("ic4ih8kh3pw1", "iw is missing"),
        ("ic4id8kd2iw8kw2", "not d and w"),
        ("ic4ih8oc3kh2", "token='oc3'"),
        ("ic4ih8kh2ph-1", "token='ph-1'"),
        ("ic4ih8kh2.5", "token='.5'"),
        ("ic4ih8kh2sh0", "token='sh0'"),
        ("ic4ih8kh9", "token='kh9'"),
        ("ic4ih2147483648kh2", "token='ih2147483648'"),
        ("ic4kh2ih" + "9" * 5000, "ih must be between"),
        ("ic4ih８kh2", "token='ih８'"),
        ("ic4ih8kh2*0", r"token='\*0'"),
        ('ic4ih8kh2n"open', "one pair of quotes"),
        ("ic4ih8kh2na\x1b[2J", "printable"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_problem_names_its_fault(text, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        parse_problem(text)


KEYS = st.sampled_from(["mb", "ic", *(kind + axis for kind in "iokspd" for axis in "dhw")])
NUMBERS = st.one_of(st.integers(0, 9), st.integers(-1, 2**33)).map(str)
PIECES = st.one_of(
    st.tuples(KEYS, NUMBERS).map("".join), st.sampled_from('_n"*# '), st.text(max_size=2)
)
JUNK = st.tuples(st.sampled_from(["", "ic2ih9kh2"]), st.lists(PIECES).map("".join)).map("".join)


@given(JUNK)
@settings(max_examples=300, derandomize=True, database=None, deadline=None)
def test_junk_is_a_problem_or_one_short_line(text):
    try:
        desc = PLAIN.describe(parse_problem(text))
    except dnn.InvalidArguments as error:
        assert len(str(error).splitlines()) == 1
        assert len(str(error)) < 400
    else:
        assert min(desc.dst_desc.dims[2:]) >= 1


@given(st.lists(st.one_of(JUNK.map(str.encode), st.binary(max_size=4)), max_size=4))
@settings(max_examples=150, derandomize=True, database=None, deadline=None)
def test_a_junk_file_is_problems_or_one_line_that_names_it(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "junk"
    path.write_bytes(b"\n".join(lines))
    try:
        problems = read_batch(path)
    except dnn.InvalidArguments as error:
        (message,) = str(error).splitlines()
        assert message.startswith(str(path))
    else:
        assert problems
        assert all(parse_problem(each.text).windows == each.windows for each in problems)


@given(
    st.permutations(["mb3", "ic5", "ih9", "kh3", "sh2", "iw12", "kw2", "dw1", "ow12"]), st.data()
)
@settings(max_examples=50, derandomize=True, database=None, deadline=None)
def test_order_and_underscores_do_not_matter(entries, data):
    text = "".join(entry + data.draw(st.sampled_from(["", "_"])) for entry in entries)
    desc = PLAIN.describe(parse_problem(text))
    assert (desc.dst_desc.dims, desc.padding) == ((3, 5, 4, 12), ((0, 0), (1, 1)))


CLEAN = 'ic1iw4kw2n"a b"\nic2ih4kh2*3\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace("*", " *"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace("\n", " "),
        '# a 5" comment\n' + CLEAN.replace("\n", " # it's a layer\n"),
    ],
)
def test_batch_files_as_people_save_them(tmp_path, text):
    path = tmp_path / "batch"
    path.write_bytes(text.encode())
    assert read_batch(path) == [parse_problem(line) for line in CLEAN.splitlines()]


@pytest.mark.parametrize(
    ("mark", "encoding"), [("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "latin-1")]
)
def test_batch_files_in_other_encodings(tmp_path, mark, encoding):
    (tmp_path / "batch").write_text(f"{mark}# 3×3\n{CLEAN}", encoding, newline="\r\n")
    assert read_batch(tmp_path / "batch") == [parse_problem(line) for line in CLEAN.splitlines()]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# one\r\n\r\nic1iw4kw2\r\nic1iw4kx2\r\n", "batch:4: .*token='kx2'"),
        (b"--reset\n", "batch:1: .*command line"),
        (b"# nothing\n", "holds no problem"),
        (CLEAN.encode("utf-16-le"), "batch:1: .*as UTF-8"),
        ('ic1iw4kw2n"café"'.encode("latin-1"), "batch:1: .*as UTF-8"),
    ],
)
def test_a_bad_batch_file(tmp_path, content, message):
    (tmp_path / "batch").write_bytes(content)
    with pytest.raises(dnn.InvalidArguments, match=message):
        read_batch(tmp_path / "batch")


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("abx", "ncw"), ("NCHW", "ncw"), ("axb", "nwc"), ("abx8b", "nCw8c"), ("nChw16c", "nCw16c")],
)
def test_a_tag_serves_every_rank(tag, expected):
    desc = Settings.parse("avg_np", tag, "u8:f32").describe(parse_problem("ic3iw4kw2"))
    assert (desc.alg, desc.src.tag, desc.dst_desc.tag) == ("avg_exclude_padding", *[expected] * 2)
    assert (desc.src.dtype, desc.dst_desc.dtype) == ("u8", "f32")
