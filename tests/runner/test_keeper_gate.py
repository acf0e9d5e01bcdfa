import os

import pytest

from tickbook.executors.local.keeper import Launch, gate


@pytest.mark.parametrize(
    ("argv", "report"),
    [(["sh", "-c", "exit 127"], [b"127\n"]), (["no-such-launcher"], [b"failed\n", b"127\n"])],
)
def test_the_gate_works_where_the_only_shell_is_bash(monkeypatch, tmp_path, argv, report):
    monkeypatch.setattr(gate, "_SHELL", "/bin/bash")
    (tmp_path / ".bashrc").write_text(f"touch {tmp_path}/sourced")
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    staged = gate.Gate(Launch(argv, env, str(tmp_path), [], 30))
    staged.control.settimeout(20)
    with staged.control.makefile("rb") as said:
        staged.note_ready(int(said.readline().split()[1]))
        staged.open()
        staged.dismiss()
        assert said.readlines() == report
    while not staged.reap():
        os.sched_yield()
    staged.close()
    assert not (tmp_path / "sourced").exists()
