"""The driver's rules, through its ioctls in one process."""

import errno
import random
import struct

import numpy as np
import pytest

import anetools
from anetools.driver.driver import Driver
from anetools.driver.recording import Recorder
from anetools.driver.submissions import Submitter
from support.binary_cases import to_bytes
from support.driver_calls import BO_INIT, PAGE, Client, exercise
from support.driver_clients import difference_file, patched, two_step_file


def test_handles_count_from_1_in_each_file_and_the_lowest_is_reused():
    client = Client()
    assert [client.allocate(1)[0] for _ in range(3)] == [1, 2, 3]
    client.free(2)
    assert [client.allocate(1)[0], client.allocate(1)[0], Client(client.driver).allocate(1)[0]] == [2, 4, 1]


def test_a_size_is_rounded_to_pages_but_its_field_stays():
    file = Client().file
    _, _, size, offset = struct.unpack("<IIQQ", file.ioctl(BO_INIT, struct.pack("<IIQQ", 0, 0, PAGE + 1, 0)))
    assert size == PAGE + 1 and offset >= 1 << 32 and offset % PAGE == 0
    assert bytes(file.map(offset, 2 * PAGE)) == bytes(2 * PAGE)


def test_bytes_that_no_task_writes_stay_as_they_were():
    client = Client().load(difference_file())
    client.halves(4)[:], client.halves(5)[:3] = 7, [1, 2, 3]
    client.submit()
    assert client.halves(4).tolist() == [1, 2, 3] + [7] * (PAGE // 2 - 3)


def test_the_first_task_comes_from_the_bootstrap_buffer_and_the_rest_from_bar_0():
    client = Client().load(two_step_file())
    client.buffers[0][:0x274] = 0xFF
    client.submit()
    assert np.allclose(client.halves(4)[:3], np.tanh(0.5), atol=0.005)


def test_a_read_past_a_buffer_reaches_the_next_and_is_named():
    data = difference_file()
    client = Client().load(patched(data, 0x16C + 8, PAGE))  # source 1 starts where BAR 5 ends, and BAR 6 starts
    client.halves(5)[:], client.halves(6)[:3] = 100, [1, 2, 3]
    client.halves(4)[:] = 7
    client.submit()
    assert client.halves(4)[:3].tolist() == [0, 0, 0]
    assert [(each.is_finding, each.text.endswith("[out-of-bounds]")) for each in client.notices] == [(True, True)]


def test_constants_lie_after_tsk_size_and_are_read_afresh():
    net = anetools.Builder()
    net.output("y", net.linear(net.input("x", (2,)), [[3.0, 5.0]]))
    client = Client().load(to_bytes(net.build(), "ane"))
    client.halves(5)[:] = 1
    weights = client.halves(0)[-(-struct.unpack_from("<Q", client.request)[0] // 16) * 8 :]
    for expected in (8, 16):
        client.submit()
        assert client.halves(4)[0] == expected
        weights *= 2


def test_a_task_that_cannot_be_modelled_fails_the_call_and_says_why():
    client = Client().load(patched(two_step_file(), 0x244, 0x101C07))  # an NE mode that no source explains
    with pytest.raises(OSError, match=r"SUBMIT: .*tasks\[0\]\.ne\.mac_cfg\.op_mode") as caught:
        client.submit()
    assert caught.value.errno == errno.EOPNOTSUPP


def test_a_submission_that_makes_no_program_is_recorded_as_bytes(tmp_path):
    recorder = Recorder(tmp_path)
    client = Client(Driver(Submitter(print, recorder.watching))).load(two_step_file())
    client.bootstrap[40:] = 0xFF
    with pytest.raises(OSError, match="broken-link"):
        client.submit()
    assert np.array_equal(np.load(tmp_path / "0001/buffers.npz")["bootstrap"], client.bootstrap) and not recorder.lost


def findings(client):
    return [each.text for each in client.notices if each.is_finding]


def test_a_read_of_l2_that_nothing_wrote_is_named_unless_an_earlier_submission_wrote_it():
    data = two_step_file()
    (second,) = struct.unpack_from("<I", data, 0x1000 + 28)
    client = Client().load(data)
    first, request = client.bootstrap.copy(), client.request

    def only_the_second_task():
        client.bootstrap[:0x274], client.bootstrap[2] = client.buffers[0][second : second + 0x274], 0x40
        client.request = request[:8] + struct.pack("<I", 1) + request[12:]
        client.notices.clear()
        client.submit()
        return findings(client)

    assert [text[-16:] for text in only_the_second_task()] == ["[undefined-read]"]
    client.bootstrap[:], client.request = first, request
    client.submit()
    assert only_the_second_task() == []
    request = client.load(data).request
    assert len(only_the_second_task()) == 1  # in another buffer, it is another program


def test_a_depth_of_0_hangs():
    program = anetools.load(two_step_file()).set({"tasks[0].common.in_depth.depth": 0})
    with pytest.raises(TimeoutError):
        Client().load(to_bytes(program, "ane")).submit()


def test_a_bootstrap_task_of_zeros_is_called_a_wrong_payload_offset():
    client = Client().load(two_step_file())
    client.bootstrap[3:] = 0
    with pytest.raises(TimeoutError):
        client.submit()
    assert "payload at another offset" in findings(client)[0]


@pytest.mark.parametrize(("size", "word"), [(0x278, "long"), (0x300, "long"), (0x4000, "long"), (0x270, "short")])
def test_a_wrong_size_of_the_first_task_is_named(size, word):
    client = Client().load(two_step_file())
    client.bootstrap[4:] = client.buffers[0][4:PAGE]
    client.request = client.request[:12] + struct.pack("<I", size) + client.request[16:]
    with pytest.raises(OSError, match=f"td_size: found {size:#x}, which is too {word}, expected 0x274"):
        client.submit()


def test_any_calls_succeed_or_get_an_errno():
    rng = random.Random(0)
    outcomes = {each for _ in range(200) for each in exercise(rng.randbytes(1 + 7 * rng.randrange(5)))}
    assert outcomes >= {0, errno.EINVAL, errno.ENOMEM, errno.EOPNOTSUPP}
