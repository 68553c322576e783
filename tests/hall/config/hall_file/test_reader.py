import pytest

from hall.config.errors import ConfigFileError
from hall.config.hall_file.reader import FILE, HallConfig, read_hall_config
from raider_worker.protocol.settings import Raider

CLEAN = "cancel_grace: 5\nraiders:\n  bjorn:\n    agent: Plan\n    model: 4.10\n  no:\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / FILE).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_hall_config(tmp_path)

    return read


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "raiders:\ncancel_grace:\n", "raiders: []"])
def test_an_empty_file_is_like_none(read, tmp_path, text):
    assert read_hall_config(tmp_path) == HallConfig()
    assert read(text) == HallConfig()


def test_parking_can_be_turned_off(read):
    assert read("park_after: never").park_after is None


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN.replace("5", "'5s'  # seconds").replace("\n", "  \n"),
        '{"cancel_grace": 5.0, "raiders": {"bjorn": {"agent": "Plan", "model": "4.10"}, "no": {}}}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    config = read(text)
    assert config.raiders == {"bjorn": Raider(agent="Plan", model="4.10"), "no": Raider()}
    assert (config.cancel_grace, config.warnings) == (5, ())


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("raiders:\n\tbjorn:\n", 2, "indent with spaces"),
        ("raiders:\n  a:\n  a:\n", 3, "already on line 2"),
        ("raiders:\n  a:\n    model: 'x\n", 3, "not valid YAML"),
        ("\nraiders:\n  - bjorn\n", 2, "raiders must be a mapping"),
        ("raiders:\n  bjorn: Plan\n", 2, "raiders.bjorn must be a mapping"),
        ("raiders:\n  a:\n    model: [x]\n", 3, "raiders.a.model: expected text, found a list"),
        ("just words\n", 1, "the file must be a mapping"),
        *((f"\ncancel_grace: {bad}\n", 2, "seconds from 0") for bad in ("soon", "-1", "nan", "inf", "2,5")),
        ("park_after: off\n", 1, "`never` turns it off"),
        ("heartbeat_timeout: 1\n", 1, "seconds from 2"),
        (b"\n# caf\xe9\n", 2, "save it as UTF-8"),
    ],
)
def test_a_broken_file_gives_file_line_and_cause(read, tmp_path, content, line, cause):
    with pytest.raises(ConfigFileError, match=cause) as caught:
        read(content)
    assert str(caught.value).startswith(f"{tmp_path / FILE}:{line}: ")
    assert caught.value.problem.refuses_spawn


def test_a_dangling_link_is_not_taken_for_no_file(tmp_path):
    (tmp_path / FILE).symlink_to("gone")
    with pytest.raises(ConfigFileError, match="cannot be read"):
        read_hall_config(tmp_path)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("raider:\n", "did you mean 'raiders'?"),
        ("raiders: {a: {modle: x}}", "did you mean 'model'?"),
        ("model: x", "indent it below a raider's name"),
        ("raiders: {a: {cancel_grace: 1}}", "at the top level, not indented"),
        ("telegram: {token: t}", "under a name of its own"),
        ("zebra: 1", "'zebra' is ignored"),
    ],
)
def test_a_stray_key_is_a_warning_with_a_hint(read, text, hint):
    (warning,) = read(text).warnings
    assert warning.message.endswith(hint)
