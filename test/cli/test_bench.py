import re
import sys
import time

from bev_odom2_ros.geometry.virtual_camera import VirtualCamera

DELAY_MS = 30


def test_stage_times_account_for_injected_delay(run_cli, monkeypatch):
    """If the delay were missed, `prepare` would be too short; if it were counted twice, `other` would be negative."""
    build_pyramid = VirtualCamera.build_pyramid

    def build_pyramid_slowly(*arguments):
        time.sleep(DELAY_MS / 1000)
        return build_pyramid(*arguments)

    monkeypatch.setattr(VirtualCamera, "build_pyramid", build_pyramid_slowly)
    _, line = run_cli("bench", "stages", "--sizes", "160x120", "--frames", 10).splitlines()
    stage_ms = {name: float(value) for name, value in re.findall(r"(\w+) (-?\d+\.\d)[,)]", line)}
    assert set(stage_ms) == {"prepare", "encode", "match", "refine", "other"}
    assert stage_ms["prepare"] >= DELAY_MS
    assert stage_ms.pop("other") >= 0
    assert min(stage_ms.values()) > 0


def test_run_benchmark_covers_every_input_type_at_odd_size(run_cli):
    _, *lines = run_cli("bench", "run", "--sizes", "161x121", "--frames", 3).splitlines()
    assert [bool(re.search(r"\d+ frames/s", line)) for line in lines] == [True] * 5


def test_peer_receives_frames_and_camera(run_cli, run_cli_expecting_error, street_directory, tmp_path):
    """The peer answers each frame with the camera height."""
    (tmp_path / "peer.py").write_text(
        "import sys\nwhile sys.stdin.buffer.read(int(sys.argv[1]) * int(sys.argv[2])): print(sys.argv[6], flush=True)"
    )
    flags = "--input", street_directory, "--height", 1.5, "--pitch", 5, "--frames", 4
    assert " 1.5 ms a frame" in run_cli("bench", "--peer", f"{sys.executable} {tmp_path / 'peer.py'}", *flags)
    assert "must answer" in run_cli_expecting_error("bench", "--peer", f"{sys.executable} -c pass", *flags)
