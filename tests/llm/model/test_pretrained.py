"""A file that a model lacks is not the same as one that cannot be read. The hub here is a stand-in."""

import errno
import warnings
from types import SimpleNamespace

import httpx
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from rl.llm.model import pretrained

TOKENIZER = SimpleNamespace(eos_token_id=0)
RESPONSE = httpx.Response(400, request=httpx.Request("HEAD", "http://127.0.0.1/"))  # It is never sent.
NO_ANSWER = [LocalEntryNotFoundError("no connection"), GatedRepoError("gated", response=RESPONSE)]


@pytest.fixture
def hub(monkeypatch):
    def answer_with(error, cached=(), offline=False):
        def download(name, filename):
            raise error

        monkeypatch.setattr(pretrained, "hf_hub_download", download)
        monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda name, file: file if file in cached else None)
        monkeypatch.setattr(pretrained, "is_offline_mode", lambda: offline)

    return answer_with


def test_a_model_may_lack_its_optional_files(tmp_path, hub):
    hub(RemoteEntryNotFoundError("no such file", response=RESPONSE))
    assert pretrained.end_ids(str(tmp_path), TOKENIZER) == pretrained.end_ids("some/model", TOKENIZER) == {0}


@pytest.mark.parametrize("filename", ["generation_config.json", "adapter_config.json"])
@pytest.mark.parametrize(
    "damage",
    [lambda path: path.symlink_to("gone"), lambda path: path.mkdir(), lambda path: path.write_text('{"eos')],
    ids=["a broken link", "a folder", "cut short"],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, filename, damage):
    damage(tmp_path / filename)
    with pytest.raises(ValueError, match=f"cannot be loaded.*Reading its {filename} failed"):
        pretrained.end_ids(str(tmp_path), TOKENIZER)


@pytest.mark.parametrize(
    ("error", "cached"), [(OSError(errno.ENOSPC, "No space"), ["config.json"]), *((error, []) for error in NO_ANSWER)]
)
def test_a_failed_download_is_an_error(hub, error, cached):
    hub(error, cached)
    with pytest.raises(ValueError, match="Reading its generation_config.json failed") as raised:
        pretrained.end_ids("some/model", TOKENIZER)
    assert raised.value.__cause__ is error


@pytest.mark.parametrize("error", NO_ANSWER)
@pytest.mark.parametrize("offline", [False, True])
def test_a_cached_model_loads_without_the_hub_and_says_so_unless_that_was_asked_for(hub, error, offline):
    hub(error, ["config.json"], offline)
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert pretrained.adapter_base("some/model") is None
    assert ["has the file adapter_config.json" in str(each.message) for each in warned] == [True] * (not offline)
