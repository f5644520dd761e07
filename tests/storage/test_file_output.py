import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from reference import STORED_DIRECTORY

from evometric import load, save

TABLE_MODEL = STORED_DIRECTORY / "1/table.evo"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs pipes, modes and limits")


@pytest.fixture
def model():
    return load(TABLE_MODEL)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_save_preserves_permissions(mode, model, tmp_path):
    path = tmp_path / "model.evo"
    path.touch()
    path.chmod(mode)
    save(model, path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert load(path).reader_.target == "kind"


@posix_only
@pytest.mark.parametrize("target_exists", [True, False])
def test_save_follows_symlink(target_exists, model, tmp_path):
    link_path, target = tmp_path / "latest.evo", tmp_path / "v1.evo"
    if target_exists:
        target.touch()
    link_path.symlink_to(target.name)
    save(model, link_path)
    assert link_path.is_symlink()
    assert load(target).reader_.target == "kind"


@posix_only
def test_predict_writes_to_named_pipe(run_command):
    Path("new.csv").write_text("size,colour\n1,red\n")
    os.mkfifo("pipe")
    read_fd = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert run_command("predict", TABLE_MODEL, "new.csv", "-o", "pipe")[0] == 0
    assert b"small" in os.read(read_fd, 1000)
    assert Path("pipe").is_fifo()
    os.close(read_fd)


@posix_only
def test_save_writes_to_pipe(model, tmp_path):
    read_fd, write_fd = os.pipe()
    with ThreadPoolExecutor(1) as pool, os.fdopen(read_fd, "rb") as read_end:
        read_future = pool.submit(read_end.read)
        try:
            save(model, f"/dev/fd/{write_fd}")
        finally:
            os.close(write_fd)
        (tmp_path / "copy.evo").write_bytes(read_future.result())
    assert load(tmp_path / "copy.evo").reader_.target == "kind"


def test_save_rejects_read_only_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.evo"
    path.write_text("original")
    path.chmod(0o444)
    monkeypatch.setattr("os.access", lambda *_, **__: False)  # Root may write to anything.
    with pytest.raises(PermissionError):
        save(model, path)
    assert path.read_text() == "original"


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_predict_fails_on_truncated_output(unbuffered, tmp_path, model):
    import resource

    rows = pd.DataFrame({"size": range(300), "colour": "red"})
    rows.to_csv(tmp_path / "new.csv", index=False)
    model.predict(rows)  # Fill the kernel cache before the file size limit applies.
    with (tmp_path / "out.csv").open("w") as output_file:
        process = subprocess.run(
            [sys.executable, "-m", "evometric", "predict", TABLE_MODEL, tmp_path / "new.csv"],
            stdout=output_file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        )
    assert process.returncode == 1
    assert process.stderr.splitlines() == ["Error: File too large."]


@pytest.mark.slow
def test_fit_escapes_unencodable_names(tmp_path):
    rows = pd.DataFrame({"głębokość": [i % 7 + 0.5 for i in range(30)], "y": ["ż", "b"] * 15})
    rows.to_csv(tmp_path / "t.csv", index=False)
    process = subprocess.run(
        [sys.executable, "-m", "evometric", "fit", "t.csv", "--target", "y"],
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert process.returncode == 0, process.stderr
    assert rb"g\u0142" in process.stdout
