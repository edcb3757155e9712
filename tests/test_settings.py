"""Invalid experiment settings are refused."""

import pytest

from ssfm_nb.settings import load_experiment


def test_unknown_scale_is_refused(tmp_path, monkeypatch):
    (tmp_path / "settings.ini").write_text("[run]\nscale = auto\ndata = data\nout = out\n[double_well]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSFM_SCALE", "huge")
    with pytest.raises(ValueError, match="one of smoke"):
        load_experiment("double_well")


def test_missing_settings_file_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no settings\.ini"):
        load_experiment("double_well")
