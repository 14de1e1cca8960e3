import pytest

from tools import results_page


def test_the_results_page_has_every_key_that_any_algorithm_reports():
    assert results_page.PAGE.read_text(encoding="utf-8") == results_page.render(), "Run python -m tools.results_page"


def test_a_key_without_a_meaning_and_a_meaning_without_a_key_are_refused(monkeypatch):
    monkeypatch.setattr(results_page, "TABLES", results_page.TABLES[:1])
    keys = {("PPO", key) for row in results_page.TABLES[0].meanings for key in row.split()}
    monkeypatch.setattr(results_page, "reported_keys", lambda: keys | {("PPO", "new")})
    with pytest.raises(ValueError, match="need a meaning.*'new'"):
        results_page.render()
    monkeypatch.setattr(results_page, "reported_keys", lambda: keys - {("PPO", "time_total_s")})
    with pytest.raises(ValueError, match="No run reports time_total_s"):
        results_page.render()
