"""A run's result.jsonl, after an editor has saved it."""

import pytest

from rl.run.results import read_results

LINE = '{"training_iteration": 1}\r\n'


def test_a_byte_order_mark_is_read_and_an_encoding_that_cannot_be_appended_to_is_named(tmp_path):
    (file := tmp_path / "result.jsonl").write_bytes(LINE.encode("utf-8-sig"))
    assert list(read_results(file)) == [({"training_iteration": 1}, file.stat().st_size)]
    file.write_bytes(LINE.encode("utf-16"))
    with pytest.raises(ValueError, match="Line 1 of .* Save the file as UTF-8"):
        list(read_results(file))
