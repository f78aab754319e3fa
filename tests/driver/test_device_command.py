"""`ane device` with real clients, in Python and C, that share no code with anetools."""

import json
import os
import platform
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import anetools
from support.common import ROOT, blocks
from support.driver_clients import CLIENTS, hanging, patched, two_step_file

SCRIPT = (sys.executable, "-S", CLIENTS / "script.py")


@pytest.fixture(scope="module")
def library(cache):
    subprocess.run(["cc", "-O1", "-D_FORTIFY_SOURCE=2", "-o", cache / "library", CLIENTS / "library.c"], check=True)
    return cache / "library"


def scripted(device, *cases, **options):
    Path("cases.json").write_text(json.dumps(cases, default=str))
    lines, said = device(*SCRIPT, "cases.json", **options)
    assert [json.loads(line)[0] for line in lines] == [0] * len(cases)
    return [json.loads(line)[1] for line in lines], said


def through_library(device, library, path, *inputs):
    for at, values in enumerate(inputs):
        np.array(values, np.float16).tofile(f"{at}.in")
    assert (
        device(library, "run", path, "out", *(f"{at}.in" for at in range(len(inputs))), options=["--strict"])[0] == []
    )
    return np.fromfile("out", np.float16).tolist()


def elementwise(samples, op):
    """The published script sets the PE's mode in the task of an addition."""
    data = (samples / "add_c64.ane").read_bytes()
    (word,) = struct.unpack_from("<I", data, 0x1000 + 0x22C)
    Path(f"{op}.ane").write_bytes(patched(data, 0x22C, word | ["add", "mul", "max", "min", "sq"].index(op) << 2))
    return f"{op}.ane"


def published_table(samples):
    """Each script's file, its inputs by slot with their stride, and what it prints."""
    pair = [(5, 64, [3] * 64), (6, 64, [2] * 64)]
    results = {"add": 5, "mul": 6, "max": 3, "min": 2, "sq": 25}
    return [
        *((elementwise(samples, op), pair, [result] * 64) for op, result in results.items()),
        (samples / "mul_c64_v5.ane", pair, [6] * 64),
        (samples / "relu_w77.ane", [(5, 2, ([-3, 5] * 39)[:77])], ([0, 5] * 39)[:77]),
        (samples / "sigmoid_w77.ane", [(5, 2, [3] * 77)], [0.95263671875] * 77),
        (samples / "conv1x1_3to3_twos.ane", [(5, 64, [1, 2, 3])], [12] * 3),
        (samples / "concat_c16384_c16.ane", [(5, 64, [3] * 16), (6, 64, [2] * 16384)], [2] * 16384 + [3] * 16),
    ]


def test_python_scripts_print_the_published_results(device, shared):
    table = published_table(shared / "samples/h13")
    cases = [{"file": path, "inputs": inputs, "output": [inputs[0][1], len(y)]} for path, inputs, y in table]
    assert scripted(device, *cases, options=["--strict"]) == ([y for _, _, y in table], "")


def test_a_c_library_gives_the_published_results(device, library, shared):
    for path, inputs, y in published_table(shared / "samples/h13"):
        assert through_library(device, library, path, *(values for _, _, values in inputs)) == y
    gemm = shared / "samples/h13/gemm_512to512_half_weights.ane"
    assert through_library(device, library, gemm, [1] * 256 + [0] * 256) == [128] * 512


def test_the_published_product_reads_past_its_input(device, shared):
    path = shared / "samples/h13/gemm_512to512_half_weights.ane"
    case = {"file": path, "sizes": {5: 0x4000}, "own_bootstrap": True, "inputs": [(5, 64, [1] * 256)]}
    (y,), said = scripted(device, case | {"output": [64, 512]})
    assert y == [128] * 512 and "16384 bytes of BAR 5" in said and "[out-of-bounds]" in said


DIFFERENCE = {"file": "sub.ane", "inputs": [(5, 2, [10, 20, 30]), (6, 2, [1, 2, 3])], "output": [2, 3]}


def test_both_clients_run_a_program_of_ours(device, library):
    assert scripted(device, DIFFERENCE, options=["--strict"]) == ([[9, 18, 27]], "")
    assert through_library(device, library, "sub.ane", [10, 20, 30], [1, 2, 3]) == [9, 18, 27]


@pytest.mark.parametrize("language", ["python", "c"])
def test_each_wrong_call_gets_its_errno(device, library, language):
    Path("hang.ane").write_bytes(hanging(two_step_file()))
    lines, said = device(*(SCRIPT if language == "python" else (library, "errors")), "sub.ane", "hang.ane")
    found = dict(line.split(": ") for line in lines)
    others = {"init memory": "ENOMEM", "init addresses": "ENOSPC", "submit hang": "ETIMEDOUT", "submit": "0"}
    assert len(found) == 20 and found == dict.fromkeys(found, "EINVAL") | others
    assert "tasks[0].common.tile_cfg.tile_height: found 0" in said
    assert "EINVAL: SUBMIT: tsk_size: found 0x4000" in said


def test_every_way_to_open_finds_the_device(device, library):
    assert device("sh", "-c", f"'{library}' opens") == (["1 ane 20230103 Apple 26"] * 9, "")


@pytest.mark.parametrize(
    ("change", "y", "rule"),
    [
        ({"sizes": {6: 0}, "inputs": DIFFERENCE["inputs"][:1]}, [10, 20, 30], "unmapped-bar"),
        ({"file": "two.ane", "td_count": 1, "inputs": DIFFERENCE["inputs"][:1]}, [0, 0, 0], "task-count"),
    ],
)
def test_a_finding_is_named_once_and_fails_a_strict_command(device, change, y, rule):
    Path("two.ane").write_bytes(two_step_file())
    case = DIFFERENCE | change
    assert scripted(device, case)[0] == [y]
    results, said = scripted(device, case, case, options=["--strict"], status=1)
    assert results == [y, y] and said.count(f"[{rule}]") == 1 and said.endswith("2 findings\n")


@pytest.mark.parametrize("version", [7, 9])
def test_a_file_whose_tasks_write_an_input_is_a_finding(device, shared, version):
    case = {
        "file": shared / f"samples/h13/mul_c64_v{version}.ane",
        "inputs": published_table(shared / "samples/h13")[0][1],
    }
    results, said = scripted(device, case | {"output": [64, 64]}, options=["--strict"], status=1)
    assert results == [[0] * 64] and "[driver-output-bar]" in said


def test_nothing_is_preloaded_from_where_others_can_write(device, monkeypatch, tmp_path):
    show = "sh", "-c", 'echo "${LD_PRELOAD##*:}"'
    (built,), _ = device(*show)
    monkeypatch.setattr("anetools.driver.preload._build", lambda path: shutil.copy(built, path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (cached,), _ = device(*show)
    assert Path(cached).parent == tmp_path / "cache/anetools"
    for shared in map(Path, ("cache/anetools", "cache", cached)):
        shared.chmod(0o770)
        (used,), _ = device(*show)
        assert not Path(used).is_relative_to(tmp_path / "cache")
        shared.chmod(0o700)
    assert device(*show)[0] == [cached]


def test_a_recording_replays_and_compares(device, ane):
    other = DIFFERENCE | {"file": "two.ane", "inputs": DIFFERENCE["inputs"][:1]}
    Path("two.ane").write_bytes(two_step_file())
    scripted(device, DIFFERENCE, other, other | {"td_count": 1}, options=["--record", "old"])
    assert np.load("old/0001/inputs.npz")["bar6"].ravel().tolist() == [1, 2, 3]
    assert np.load("old/0001/outputs.npz")["bar4"].ravel().tolist() == [9, 18, 27]
    for folder in ("old/0001", "old/0002"):
        ane("run", f"{folder}/program.hwx", "--input", f"{folder}/inputs.npz", "--expect", f"{folder}/outputs.npz")
    assert len(yaml.safe_load(ane("disasm", "old/0003/program.hwx").stdout)["tasks"]) == 1
    scripted(device, DIFFERENCE, other, other, options=["--record", "new"])
    ane("diff", "old/0002", "new/0002")
    assert "0003" in ane("diff", "old", "new", status=1).stdout
    assert "found the recording 0001" in device("true", options=["--record", "old"], status=2)[1]


def test_import_ane_gives_our_binding_on_the_device(device):
    code = "import ane\nm = ane.model('sub.ane')\n"
    code += "first = m.predict([[5, 6, 7], [1, 1, 1]])\nm.predict([[2, 3, 4], [1, 1, 1]])\nprint(*first[0].ravel())"
    assert device(sys.executable, "-c", code, options=["--record", "seen"])[0] == ["1.0 2.0 3.0"]
    assert sorted(os.listdir("seen")) == ["0001", "0002"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_handle_of_libc_finds_the_device(device):
    script = """import ctypes
libc, request = ctypes.CDLL("libc.so.6"), (ctypes.c_uint64 * 3)(0, 100, 0)
print(libc.ioctl(libc.open(b"/dev/accel/accel0", 2), ctypes.c_ulong(0xC0186441), request), request[0], libc.abs(-3))"""
    assert device(sys.executable, "-S", "-c", script)[0] == ["0 1 3"]


def test_a_command_keeps_its_own_search_path_for_libraries(device):
    Path("own").mkdir()
    Path("empty.c").write_text("int unused;")
    Path("main.c").write_text('#include <dlfcn.h>\nint main(void) { return !dlopen("libempty.so", RTLD_NOW); }')
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "own/libempty.so", "empty.c"], check=True)
    subprocess.run(["cc", "-o", "main", "main.c", "-ldl", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own"], check=True)
    device("./main")


def test_a_real_binding_comes_first(device):
    Path("installed/ane").mkdir(parents=True)
    Path("installed/ane/__init__.py").write_text("model = 'real'")
    code = "import sys\nsys.path.append('installed')\nfrom ane import model\nprint(model)"
    assert device(sys.executable, "-S", "-c", code)[0] == ["real"]


def test_buffers_live_until_the_last_mapping_is_gone(device):
    code = """
import fcntl, mmap, os, struct
def allocate(size):
    fd = os.open('/dev/accel/accel0', os.O_RDWR)
    try:
        reply = fcntl.ioctl(fd, 0xC0186441, struct.pack('<IIQQ', 0, 0, size, 0))
        return mmap.mmap(fd, 1, offset=struct.unpack('<IIQQ', reply)[3])
    except OSError as error:
        return error.errno
    finally:
        os.close(fd)
first = allocate(2 << 30)
print(allocate(2 << 30))
first.close()
print(allocate(2 << 30)[0])
"""
    assert device(sys.executable, "-S", "-c", code)[0] == ["28", "0"]


def test_other_files_and_the_status_pass_through(device):
    lines, _ = device("sh", "-c", "umask 22; echo a > made; cat made; test -e /dev/accel/accel63 || exit 7", status=7)
    assert lines == ["a"] and Path("made").stat().st_mode & 0o777 == 0o644
    device("sh", "-c", "kill $$", status=128 + signal.SIGTERM)
    assert "cannot run it" in device("./absent", status=2)[1]


def test_the_channel_is_private_to_the_command(device):
    opens = f"'{sys.executable}' -S -c \"open('/dev/accel/accel0')\" 2>&1 | tail -n 1"
    lines, _ = device("sh", "-c", f'stat -c "%a %n" "${{ANE_DEVICE_SOCKET%/*}}"; ANE_DEVICE_KEY={"0" * 32} {opens}')
    mode, folder = lines[0].split(" ")
    assert mode == "700" and not Path(folder).exists() and "No such device" in lines[1]


def test_the_library_is_built_once_and_needs_a_compiler(device, monkeypatch, tmp_path):
    true = shutil.which("true")
    device(true)
    monkeypatch.setenv("PATH", str(tmp_path))
    device(true)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "found no C compiler" in device(true, status=2)[1]


def test_the_script_of_the_manual_prints_what_it_says(device):
    anetools.save(anetools.load(ROOT / "fixtures/tanh.yaml"), "tanh.ane", format="ane")
    script = blocks(ROOT / "docs/driver.md", "python")[0]
    lines, _ = device(sys.executable, "-S", "-c", script, options=["--strict"])
    assert abs(float(lines[0]) - np.tanh(1)) < 0.005 and script.endswith(f"# {lines[0]}\n")
