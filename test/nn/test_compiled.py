"""Where numba keeps what it has compiled."""

import numba
import pytest

from torch_kgcr import compiled


def double(number):
    return 2 * number


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_loop_is_cached_in_the_users_folder_or_not_at_all(is_writable, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir() if is_writable else home.touch()  # Nobody can make a folder in a file, not even root.
    monkeypatch.setattr(compiled, "user_cache_dir", lambda name: home / name)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    loop = compiled.loop(double)
    assert loop(21) == 42
    assert len(list(tmp_path.rglob("*.nbi"))) == is_writable
    assert str(loop.stats.cache_path).startswith(str(home) if is_writable else "None")
